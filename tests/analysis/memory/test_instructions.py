"""dump and report --lines, against QEMU's own log, objdump, addr2line and gcov."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import emutrace
from emutrace import arch
from emutrace.engine import playback
from tests.support import EMUTRACE, MAIN_ARCHES, MORE_ARCHES, PROGRAMS, cli


def tool(guest, name, *arguments):
    command = [f"{arch.by_name(guest).triplet}-{name}", *map(str, arguments)]
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, *MORE_ARCHES])
def test_a_function_as_binutils_shows_it(build, trace, guest):
    program = build("fib.c", guest, "-O0", "-static", "-fno-pie")
    recording = trace(program, "6")
    listing = tool(guest, "objdump", "--disassemble=fib", "--insn-width=16", program)
    rows = re.findall(r"^ *(\w+):\t([0-9a-f ]+?) *\t", listing, re.MULTILINE)
    sizes = {int(address, 16): len(data.replace(" ", "")) // 2 for address, data in rows}
    ran = [each.code for each in recording.dump(function="fib")]
    assert len(ran) == next(each.self for each in recording.profile() if each.name == "fib")
    distinct = sorted(set(ran), key=lambda code: code.address)
    assert {(code.address, len(code.data)) for code in distinct} <= sizes.items()
    assert not [code for code in distinct if code.text.startswith(".byte")]
    places = tool(guest, "addr2line", "-e", program, *(hex(code.address) for code in distinct))
    assert [code.line for code in distinct] == [int(n) for n in re.findall(r":(\d+)", places)]
    (annotated,) = recording.lines("fib")
    assert dict(annotated.assembly) == Counter(ran)


def test_every_instruction_up_to_a_fault_as_qemu_steps_through_them(build, monkeypatch):
    monkeypatch.setattr(playback, "BATCH_PHRASES", 3)
    program = build("process/crash.c", "aarch64", "-static", "-pthread")
    stepping = {
        "EMUTRACE_QEMU_SINGLESTEP": "1",
        "EMUTRACE_QEMU_LOG": "exec,nochain",
        "EMUTRACE_QEMU_LOG_FILENAME": "log",
    }
    # The loader reads the environment, so give the other run one of the same shape.
    alike = {name.replace("Q", "U"): value for name, value in stepping.items()}
    options = {"mem": True, "export": False}
    emutrace.run([program, "store"], environment=stepping, **options)
    expected = [int(line.split("/")[1], 16) for line in Path("log").read_text().splitlines()]
    recording = emutrace.run([program, "store"], environment=alike, **options)
    ran = list(recording.dump())
    assert [each.code.address for each in ran] == expected
    assert [each.time for each in ran] == list(range(len(expected)))
    rows = [row for batch in recording.accesses() for row in batch[["time", "value"]].tolist()]
    assert [(each.time, access.value) for each in ran for access in each.accesses] == rows
    assert list(recording.dump(start=1003, end=1010)) == ran[1003:1010]
    for each in ran[:: len(ran) // 20] + ran[-1:]:
        frame = recording.stacks(each.time)[0].frames[-1]
        assert frame.address == each.code.address or "plt" in each.code.function


def test_filters_and_json(sharing):
    recording = emutrace.open(sharing[0])
    _, _, in_thread, first = recording.who_wrote("counter")
    printed = cli("dump", sharing[0], "--address", "counter", "--tid", str(in_thread.tid), "--json")
    load, store = (json.loads(line) for line in printed.stdout.splitlines())
    assert (load["function"], load["line"], store["time"]) == ("step", 14, in_thread.time)
    seen = [(a["store"], a["value"], a["symbol"]) for a in load["accesses"] + store["accesses"]]
    assert seen == [(False, 1, "counter"), (True, 11, "counter")]
    assert len(list(recording.dump(address="step"))) == 4
    assert len(list(recording.dump(address="step", pid=first.pid))) == 3


def test_a_closed_pipe_ends_it_quietly(sharing):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*EMUTRACE, "dump", sharing[0]], **pipes) as process:
        assert process.stdout.readline().split()[0] == b"0"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_lines_count_as_gcov_does(build, trace):
    subprocess.run(["gcc", "--coverage", PROGRAMS / "fib.c", "-o", "fib"], check=True)
    subprocess.run(["./fib", "12"], capture_output=True)
    (file,) = json.loads(subprocess.check_output(["gcov", "-tj", "fib.gcda"]))["files"]
    expected = {each["line_number"]: each["count"] for each in file["lines"] if each["count"]}
    recording = trace(build("fib.c", "x86_64", "-O0"), "12")
    report = json.loads(cli("report", recording.path, "--lines", "--json").stdout)
    found = {row["line"]: row["count"] for row in report["lines"] if row["module"] == "fib"}
    # gcov puts a function's entry on the line of its name, and DWARF on that of its brace.
    assert [found[line] for line in (7, 8, 13, 14)] == [expected[line] for line in (7, 8, 13, 14)]
    counted = sum(row["instructions"] for row in report["lines"] if row["function"] == "fib")
    assert counted == next(each.self for each in recording.profile() if each.name == "fib")
    text = cli("report", recording.path, "--lines", "--function", "fib").stdout
    assert (PROGRAMS / "fib.c").read_text().splitlines()[6] in text
    assert " call " in cli("report", recording.path, "--asm", "--function", "fib").stdout
