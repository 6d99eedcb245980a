"""--symbols: names and lines supplied after the run."""

import json
import subprocess
from pathlib import Path

import pytest

import emutrace
from emutrace import arch
from tests.support import MAIN_ARCHES, calls
from tests.support.perfetto import loaded


@pytest.fixture
def stripped_crash(build):
    """Record a stripped program; give the whole one. Its debug file is deep in ./symbols."""

    def record(guest, *flags):
        program = build("process/crash.c", guest, "-O1", "-Wl,--build-id", *flags)
        objcopy = f"{arch.by_name(guest).triplet}-objcopy"
        subprocess.run([objcopy, "--strip-all", program, "bare"], check=True)
        emutrace.run(["./bare", "store"], export=False)
        Path("symbols/deep").mkdir(parents=True)
        Path("symbols/notes.txt").write_text("no ELF file")
        subprocess.run([objcopy, "--only-keep-debug", program, "symbols/deep/any"], check=True)
        Path("bare").rename("symbols/bare")
        return program

    return record


def last_frames(recording):
    return [(each.function, each.line) for each in recording.stacks()[0].frames[-3:]]


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, "arm"])
def test_they_give_what_the_whole_program_would_have(stripped_crash, guest):
    program = stripped_crash(guest)
    expected = last_frames(emutrace.run([program, "store"], output="whole", export=False))
    assert [name for name, _ in expected] == ["main", "fail", "poke"]
    assert "fail" not in calls(emutrace.open("trace.emutrace"))
    for symbols in (program, "symbols", ["symbols/bare", "symbols/deep/any"]):
        assert last_frames(emutrace.open("trace.emutrace", symbols=symbols)) == expected


def test_another_build_is_refused(stripped_crash, build):
    stripped_crash("x86_64")
    with pytest.raises(emutrace.EmutraceError, match="no build id"):
        emutrace.open("trace.emutrace", symbols=build("process/crash.c", "x86_64", "-O2"))


def test_commands(stripped_crash, invoke):
    stripped_crash("aarch64", "-static")
    given = ("--symbols", "symbols", "trace.emutrace")
    assert "#0  poke at " in invoke("stack", *given)[1]
    assert "__libc_setup_tls" in invoke("syscalls", "--stack", *given)[1]
    callers = json.loads(invoke("report", "--json", "--callers", "fail", *given)[1])["callers"]
    assert [each["name"] for each in callers] == ["main"]
    invoke("export", *given)
    with loaded("trace.pftrace") as query:
        assert len(query("select id from slice where name in ('main', 'fail')")) == 2


def test_debug_folder_at_the_time_of_the_run(stripped_crash, invoke):
    program = stripped_crash("riscv64")
    Path("symbols/bare").rename("crash")
    assert "#0  poke at " in invoke("run", "--debug-dir", program.parent, "./crash", "store")[2]
