"""A recording that was changed on purpose gives one line, and leaves no process."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import emutrace
from emutrace.base import c
from emutrace.base.c import OpKind
from emutrace.base.errors import EmutraceError
from emutrace.format.chunks import ChunkKind
from emutrace.replay.programs import sandbox
from tests.fuzz.sealing import opened, sealed

TOKEN = "q7Zr4Lx9Vb2Kd8Wn"


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    given = {"output": tmp_path_factory.mktemp("intact") / "trace", "export": False}
    command = ["/bin/sh", "-c", "echo one; (echo two)"]
    return emutrace.record(command, environment={"API_TOKEN": TOKEN}, **given).path


@pytest.fixture
def chunks(intact, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    return opened(intact)


def parts_of(chunks, kind):
    return next(each.parts for each in chunks if each.kind == kind)


def check_refused(chunks, words):
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    before = children.read_text()
    Path("changed").write_bytes(sealed(chunks))
    with pytest.raises(EmutraceError, match=words) as error:
        emutrace.open("changed").replay(export=False)
    assert str(error.value).isprintable()
    assert children.read_text() == before


@pytest.mark.parametrize(
    ("kind", "field", "value", "words"),
    [
        (OpKind.OUTPUT, "size", 2**40, "damaged"),
        (OpKind.OUTPUT, "address", 8, "differs"),
        (OpKind.WRITE, "kind", OpKind.FORK, "damaged"),
        (OpKind.WRITE, "bytes", 0, "damaged"),
        (OpKind.MAP, "size", 2**63, "cannot map"),
        (OpKind.MAP, "object", 7, "differs"),
        (OpKind.LAYOUT, "offset", 1, "registers in another way"),
    ],
)
def test_ops(chunks, kind, field, value, words):
    parts = parts_of(chunks, ChunkKind.INPUTS)
    ops = np.frombuffer(parts[0], c.Op.dtype).copy()
    ops[field][ops["kind"] == kind] = value
    parts[0] = ops.tobytes()
    check_refused(chunks, words)


@pytest.mark.parametrize("hole", [(2**31, 1, 0, 0), (0, 1, 1, 0), (0, 17, 0, 16)])
def test_holes(chunks, hole):
    parts_of(chunks, ChunkKind.INPUTS)[2] = np.array(hole, np.uint32).tobytes()
    check_refused(chunks, "damaged")


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("emulators", lambda rows: [{**rows[0], "cpu": "-d in_asm"}], "damaged"),
        ("emulators", lambda rows: [{**rows[0], "cpu": "help"}], "QEMU ended"),
        ("emulators", lambda rows: [{**rows[0], "version": "1.0\x1b[2J"}], "with QEMU 1.0"),
        ("files", lambda rows: [{**each, "size": 2**40} for each in rows], "damaged"),
        ("addresses", lambda rows: [[1, n << 13, n << 13 | 1] for n in range(10**5)], "differs"),
    ],
)
def test_needs(chunks, name, change, words):
    parts = parts_of(chunks, ChunkKind.NEEDS)
    needs = json.loads(parts[0])
    parts[0] = json.dumps({**needs, name: change(needs[name])}).encode()
    check_refused(chunks, words)


def test_too_many_processes(chunks, monkeypatch):
    monkeypatch.setattr(sandbox, "MOST_PROCESSES", 1)
    check_refused(chunks, "processes at once")


def test_outputs_keep_their_order_while_processes_are_held_up(monkeypatch, capfd):
    script = "head -c 1500000 /dev/zero & head -c 1500000 /dev/zero | tr -c x x; wait"
    recording = emutrace.record(["sh", "-c", script], export=False)
    capfd.readouterr()
    recording.replay(export=False)
    unhindered = capfd.readouterr().out
    monkeypatch.setattr(sandbox, "LARGEST_BACKLOG", 1 << 17)
    recording.replay(export=False)
    assert len(unhindered) == 3_000_000
    assert capfd.readouterr().out == unhindered
