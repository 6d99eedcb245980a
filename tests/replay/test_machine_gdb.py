"""Real gdb on a recorded machine."""

import numpy as np
import pytest

import emutrace
from emutrace.replay.kinds import replayer_of
from emutrace.replay.machine import logged
from tests.support import cli
from tests.support.gdb import check

BACK_AND_FORTH = (
    ("frame", r"main \(.*head->next"),
    ("watch total", "watchpoint"),
    ("reverse-continue", r"Old value = 11\nNew value = 8\n.*total = add"),
    ("continue", r"Old value = 8\nNew value = 11\n"),
    ("delete", ""),
    ("tbreak add if b == 2", ""),
    ("reverse-continue", r"add \(a=6, b=2\)"),
    ("reverse-finish", "total = add"),
    ("next", r"printf"),
    ("next", r"for \(int i"),
    ("reverse-next", r"printf"),
    ("reverse-step", r"add \(a=6, b=2\)"),
    ("print total", "= 6"),
)


def test_from_the_crash_backwards(ledger, token):
    calls = emutrace.open(ledger).syscalls("write", stacks=True)
    write = next(each for each in calls if "main" in [one.function for one in each.frames])
    check(
        ledger,
        *BACK_AND_FORTH,
        ("print untouched[2048]", "= 77"),
        ("set var total = 1", "not allowed"),
        ("set may-write-memory on", ""),
        ("set var total = 1", "Cannot access memory"),
        ("break ksys_write", ""),
        ("continue", "Breakpoint .* in ksys_write"),
        (f"monitor goto {write.time}", r"write \(\)"),
        ("x/i $pc", "svc"),
        ("delete", ""),
        ("stepi", r" write \(\)"),
        ("reverse-stepi", ""),
        ("monitor when", f"^{write.time}\n"),
        ("monitor goto 9G", "covers the times"),
        ("monitor migrate exec:true", "monitor when"),
        ("continue", "SIGSEGV"),
        ("continue", "No more reverse-execution history"),
        ("info threads", '"ledger"'),
    )


def test_on_x86_a_watchpoint_stops_after_its_access(build, guests_are_fetched):
    given = ("--system", "--no-export", "--stdin", "-", build("machine/ledger.c"))
    assert cli("record", *given, input="5").returncode == 139
    check("trace.emutrace", *BACK_AND_FORTH[:4])


@pytest.mark.usefixtures("token")
def test_every_trap_is_found_again_from_any_checkpoint(ledger, monkeypatch):
    monkeypatch.setattr(logged, "NEAR", 1 << 15)
    monkeypatch.setattr(logged, "MOST_STALE", 0)
    with replayer_of(emutrace.open(ledger)).debuggee(0, None) as debuggee:
        target = debuggee.serve.__self__._target
        starts = target._tasks._starts
        for time in [*np.union1d(starts[1:] - 1, starts).tolist(), target._tasks.end - 1000]:
            target.goto(time)
            assert target.registers(target.stop().tid, None)  # It raises at another instruction.
