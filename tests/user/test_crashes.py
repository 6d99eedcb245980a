"""However a program dies, the recording is whole and tells where."""

import json
import shutil
import subprocess
from pathlib import Path
from signal import SIGABRT, SIGKILL, SIGSEGV

import pytest

import emutrace
from emutrace import arch
from tests.support import MAIN_ARCHES, MORE_ARCHES, PROGRAMS, cli

SOURCE = (PROGRAMS / "process/crash.c").read_text().splitlines()
STORE = [("fail", "poke"), ("poke", "store")]
DEATHS = {
    "store": (SIGSEGV, [("main", "main"), *STORE]),
    "null": (SIGSEGV, [("main", "main"), ("fail", "null")]),
    "abort": (SIGABRT, [("main", "main"), ("fail", "abort")]),
    "kill": (SIGKILL, [("main", "main"), ("fail", "kill")]),
    "thread": (SIGSEGV, STORE),
    "child": (SIGSEGV, [("main", "main"), *STORE]),
}


def line_of(mark):
    return next(n for n, text in enumerate(SOURCE, 1) if text.endswith(f"/* {mark} */"))


def own_frames(stack):
    return [frame for frame in stack.frames if (frame.file or "").endswith("crash.c")]


def check_death(recording, how):
    signal, marks = DEATHS[how]
    stack = recording.stacks()[0]
    assert recording.complete
    assert recording.outcome.exit_status == (0 if how == "child" else 128 + signal)
    assert (stack.signal or recording.outcome.signal) == signal
    assert stack.took_fatal_signal == (signal != SIGKILL)
    assert stack.fault_address == (0 if signal == SIGSEGV else None)
    expected = [(name, line_of(mark), name == "poke") for name, mark in marks]
    assert [(each.function, each.line, each.inlined) for each in own_frames(stack)] == expected


@pytest.mark.parametrize("how", DEATHS)
@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_signal_and_stack(build, trace, guest, how):
    check_death(trace(build("process/crash.c", guest, "-O2", "-static"), how), how)


@pytest.mark.parametrize("how", ["store", "thread", "child"])
def test_in_the_last_instructions(build, how):
    program = build("process/crash.c", "aarch64", "-O2")
    check_death(emutrace.run([program, how], last=20_000), how)


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, *MORE_ARCHES])
def test_the_faults_address_is_what_a_handler_is_told(build, guest):
    program = build("process/bad_address.c", guest, "-O1", "-static")
    done = cli("run", "--no-export", program)
    found = json.loads(cli("stack", "--json", "trace.emutrace").stdout)
    assert found["fault_address"] == done.stdout.strip() and "12345" in done.stdout
    assert f"took SIGSEGV at address {found['fault_address']}:" in done.stderr


def test_a_signal_that_was_sent_has_no_faults_address(build):
    program = build("process/bad_address.c", "x86_64", "-O1", "-static")
    stack = emutrace.run([program, "raise"], export=False).stacks()[0]
    assert (stack.signal, stack.fault_address) == (SIGSEGV, None)


@pytest.mark.parametrize("guest", MORE_ARCHES)
def test_more_guests(build, trace, guest):
    check_death(trace(build("process/crash.c", guest, "-O2"), "child"), "child")


@pytest.mark.parametrize("how", ["null", "abort", "thread", "child"])
def test_new_qemu(build, trace, new_qemu, how):
    program = build("process/crash.c", "aarch64", "-O2", "-static")
    check_death(trace(program, how, qemu=new_qemu), how)


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_stack_overflow_agrees_with_addr2line(build, trace, guest):
    program = build("process/crash.c", guest, "-O2", "-static")
    frames = own_frames(trace(program, "overflow").stacks()[0])
    assert [each.function for each in frames[:3]] == ["main", "fail", "descend"]
    assert 7500 < len(frames) < 8400  # QEMU's stack is 8 MiB, and a frame is about 1 KiB.
    for frame in set(frames):
        command = [f"{arch.by_name(guest).triplet}-addr2line", "-e", program, hex(frame.address)]
        assert (
            subprocess.check_output(command, text=True).split()[0] == f"{frame.file}:{frame.line}"
        )


def test_summary_and_stack_without_the_binary(build):
    shutil.copy(build("process/crash.c", "aarch64", "-O2", "-static"), "crash")
    done = cli("run", "./crash", "store")
    Path("crash").unlink()
    assert done.returncode == 139
    for text in (done.stderr, cli("stack", "trace.emutrace").stdout):
        assert "killed by SIGSEGV" in text
        assert f"#0  poke at {PROGRAMS}/process/crash.c:{line_of('store')} (inlined)" in text
    (thread,) = json.loads(cli("stack", "--json", "trace.emutrace").stdout)["threads"]
    assert thread["pid"] == thread["tid"]
    innermost = thread["frames"][-1]
    assert innermost["address"].startswith("0x") and innermost["file"].endswith("crash.c")
    assert [innermost[key] for key in ("function", "module", "line")] == [
        *("poke", "crash", line_of("store"))
    ]


def test_summary_shows_a_crashed_child(build):
    done = cli("run", build("process/crash.c"), "child")
    assert done.returncode == 0
    assert "took SIGSEGV" in done.stderr and "#0  poke at" in done.stderr


def test_a_killed_child_keeps_its_stack(build):
    recording = emutrace.run(["sh", "-c", '"$0" kill; true', build("process/crash.c")])
    _, child = recording.stacks()
    assert own_frames(child)[-1].line == line_of("kill")


def test_a_broken_pipe_is_no_crash():
    done = cli("run", "sh", "-c", "yes | head -n 1; exit 1")
    assert done.returncode == 1 and "#0" not in done.stderr
    assert emutrace.open("trace.emutrace").stacks()[0].name == "sh"


def test_timeout(build):
    done = cli("run", "--timeout", "2", build("process/crash.c", "riscv64", "-static"), "hang")
    assert done.returncode == 124
    assert "timed out" in done.stderr and f"crash.c:{line_of('hang')}" in done.stderr
    assert emutrace.open("trace.emutrace").complete


def test_the_last_instructions_hold_those_who_were_killed_while_they_waited():
    recording = emutrace.run(
        ["sh", "-c", "sleep 100 | cat /dev/zero >/dev/null"], last=10_000, timeout=3
    )
    assert {each.name for each in recording.stacks()} == {"sh", "sleep", "cat"}
