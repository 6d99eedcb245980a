"""The controller's part in a run whose schedule a seed chooses: see plugins/schedule.h."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from emutrace.base import c

SECOND, DAY = 10**9, 86400
UPTIME = 1000 * SECOND


class Switch(NamedTuple):
    """As struct thread_switch."""

    instructions: int
    stall: int
    from_: int
    to: int
    tid: int = 0
    is_forced: bool = False
    is_chosen: bool = False
    point: int = 0
    visit: int = 0
    past_point: int = 0

    @property
    def end(self) -> tuple[int, int]:
        return self.from_, self.instructions


def coming_midnight() -> int:
    """The clock starts there: later than any file's time, and the same for a day's runs."""
    return (int(time.time()) // DAY + 1) * DAY


class Plan(NamedTuple):
    seed: int
    epoch: int  # In seconds.
    time_limit: float | None = None  # In virtual seconds.
    is_isolated: bool = False
    fixed: Sequence[Switch] | None = None  # In place of the seed's own.
    is_survey: bool = False
    learned: bytes | None = None  # From surveys, as are the next two.
    held: int = 0
    awaited: int = 0

    def put_in(self, schedule: "c.Schedule") -> None:
        plan = schedule.plan
        plan.is_on, plan.is_isolated, plan.seed = True, self.is_isolated, self.seed
        plan.epoch, plan.uptime = self.epoch * SECOND, UPTIME
        plan.time_limit = int((self.time_limit or 0) * SECOND)
        for number in range(3):
            with suppress(OSError):
                plan.given_files[number] = os.fstat(number).st_ino
        rows = [c.ThreadSwitch(*each) for each in self.fixed or ()]
        plan.is_fixed, plan.fixed.count = self.fixed is not None, len(rows)
        plan.fixed.rows[: len(rows)] = rows
        plan.is_survey, plan.held, plan.awaited = self.is_survey, self.held, self.awaited
        if self.learned:
            memoryview(plan.learned).cast("B")[:] = self.learned


def open_turn(thread: int) -> Switch:
    """As a row of a plan, it lets the thread run until it blocks."""
    return Switch(0, 0, thread, 0, is_forced=True)


def switches_made(schedule: "c.Schedule") -> list[Switch] | None:
    """Give a row for each turn, the last one too, or None if there were too many to keep."""
    if schedule.made.count >= c.MOST_SWITCHES:
        return None
    turns: list[Switch] = []
    for row in schedule.made.rows[: schedule.made.count]:
        turn = Switch._make(getattr(row, each) for each in Switch._fields)
        if turns and turns[-1].stall and turns[-1].end == turn.end:
            stalled = turns.pop()
            turn = stalled._replace(stall=stalled.stall + turn.stall, to=turn.to)
        turns.append(turn._replace(is_chosen=True) if turn.stall else turn)
    last = turns[-1].to if turns else 0
    return [*turns, open_turn(turns[-1].from_ if last == c.NO_THREAD else last)]
