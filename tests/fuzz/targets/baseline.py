"""A baseline, from its reading to the printed verdict. Only the run itself is stood in for."""

import json
import os
from dataclasses import replace
from pathlib import Path
from unittest import mock

from emutrace.analysis.names.function_names import source_name
from emutrace.check import verdict
from emutrace.check.baseline import read_baseline
from emutrace.check.measure import Measurement
from tests.fuzz import mutations
from tests.fuzz.recordings import small_program
from tests.fuzz.sealing import invoke
from tests.released import VERSIONS

WATCHED, LONGEST = ("emutrace.check",), 1 << 16
RELEASED = VERSIONS[0] / "baseline.json"
FOUND = read_baseline(RELEASED)
MODES = ((), ("--json",), ("--markdown", os.devnull), ("--update",))


def seeds(folder):
    text = RELEASED.read_text()
    many = {**json.loads(text), "functions": {f"f{n}": n for n in range(100)}}
    yield from (text.encode(), text.encode("utf-16"), json.dumps(many).encode())


def check(data):
    program = Path("small") if Path("small").exists() else small_program(Path())
    Path("cost.json").write_bytes(data)
    for mode in MODES:
        with mock.patch.object(verdict, "measure", _measure):
            status, output, errors = invoke("check", "--baseline=cost.json", *mode, f"./{program}")
        assert errors.count("\n") == (status == 2) != bool(output), mode
        assert (output + errors).replace("\n", "").isprintable(), mode
    if not status:
        assert read_baseline(Path("cost.json")).instructions == FOUND.instructions


def mutate(data, dice):
    return (mutations.changed_json if dice.random() < 0.7 else mutations.changed_bytes)(data, dice)


def _measure(options, _):
    function, cpu = options.function, options.cpu
    assert b"\0" not in os.fsencode(cpu or ""), "QEMU could not be started"
    source_name(function or "")
    return Measurement(replace(FOUND, function=function, cpu=cpu), (), ())
