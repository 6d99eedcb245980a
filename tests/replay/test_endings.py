"""However a run ends, its recording replays to that end."""

import os
import signal

import pytest

import emutrace
from tests.support import cli
from tests.support.faults import eventually, qemu_of, started
from tests.support.replays import replay


@pytest.fixture
def chatter(build):
    return build("replay/chatter.c", "x86_64", "-O1", "-w", "-static")


@pytest.mark.parametrize(
    ("how", "status"),
    [("poke", 139), ("null", 139), ("abort", 134), ("thread", 139), ("kill", 137)],
)
def test_a_crash(build, how, status):
    program = build("process/crash.c", "x86_64", "-O1")
    assert emutrace.record([program, how], export=False).outcome.exit_status == status
    done = cli("replay", "-q", "--no-export", "trace.emutrace")
    assert (done.returncode, done.stderr) == (status, "")


def test_a_timeout(chatter, capfdbinary):
    assert emutrace.record([chatter], export=False, timeout=1).outcome.timed_out
    assert_same_lines(replay("trace.emutrace")[0], capfdbinary.readouterr().out)


@pytest.mark.parametrize("function", ["main", "fault_at_once"])
def test_stop_at(build, function):
    emutrace.record(
        [build("replay/early_fault.c", "x86_64", "-O1")], export=False, stop_at=function
    )
    assert replay("trace.emutrace") == (b"", b"")


def assert_same_lines(replayed, written):
    """A thread that is killed in a write has not logged it."""
    assert len(written.splitlines()) - len(replayed.splitlines()) in range(5)
    assert set(replayed.splitlines()) <= set(written.splitlines())


def test_the_guest_is_killed(chatter):
    with started("record", "-q", "--no-export", chatter) as process:
        written = "".join(process.stdout.readline() for _ in range(50))
        os.kill(qemu_of(process), signal.SIGKILL)
        written += process.stdout.read()
        assert process.wait() == 137
    assert_same_lines(replay("trace.emutrace")[0], written.encode())


def test_emutrace_is_killed(chatter):
    with started("record", "-q", "--no-export", chatter) as process:
        first = process.stdout.readline()
        guest = qemu_of(process)
        assert eventually(lambda: any(emutrace.open("trace.emutrace").syscalls("write")))
        process.kill()
        os.kill(guest, signal.SIGKILL)
    assert not emutrace.open("trace.emutrace").complete
    done = cli("replay", "--no-export", "trace.emutrace")
    assert done.returncode == 0 and first in done.stdout
    assert done.stderr.endswith("to where it is cut off\n")
