"""Brings an execution to any place, backwards too, from copies that it left on its way."""

import re
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from emutrace.engine.playback import Progress
from emutrace.replay.programs.debug.timeline import ImageTimeline, Stretch
from emutrace.replay.programs.execution import Checkpoint, Execution, Place

MOST_KEPT, LEAST_KEPT = 40, 4
NEAR = 1 << 16  # Instructions that take less time than a fork.
RUNGS = (NEAR << 8, NEAR << 4, NEAR)  # How long before a goal a copy is worth leaving.
FAR_SHARE = 16  # Far from gdb, copies are about so many, and evenly spread.
REMEMBERED_GOALS = 8


class Kept(NamedTuple):
    time: int
    checkpoint: Checkpoint


class Checkpoints:
    """They are densest just before the places that gdb has been at. The first is always kept."""

    def __init__(self, execution: Execution, timeline: ImageTimeline) -> None:
        self._execution, self._timeline = execution, timeline
        self._kept: list[Kept] = []
        self._goals: deque[int] = deque(maxlen=REMEMBERED_GOALS)
        self._held: deque[Stretch] = deque(maxlen=REMEMBERED_GOALS)  # So they need no decoding.
        self._least_free = _free_memory() // 2
        self._is_spoiled = False  # By a run that failed.
        execution.run_to(timeline.first)
        execution.keep_only(timeline.image)
        self._keep(timeline.first)

    def go_to(
        self,
        goal: Place,
        is_interrupted: Callable[[], bool] | None = None,
        progress: Progress | None = None,
    ) -> Place:
        """Give the place that was reached."""
        execution, time = self._execution, self._timeline.time_of(goal)
        if execution.place == goal and not self._is_spoiled:
            return goal
        if all(abs(time - each) > RUNGS[0] for each in self._goals):
            self._goals.append(time)
            self._held.append(self._timeline.stretch(goal.chunk))
        nearest = self._before(goal).checkpoint
        if self._is_spoiled or not nearest.place <= execution.place <= goal:
            execution.restore(nearest)
        self._is_spoiled = True
        for place in self._halts_before(goal):
            execution.run_to(place)
            if progress:
                progress(place.chunk / (goal.chunk + 1))
            if is_interrupted and is_interrupted():
                goal = place
                break
            now = self._timeline.time_of(place)
            spacing = min(time - now, (time - self._kept[0].time) // FAR_SHARE)
            if now - self._before(place).time > max(spacing, NEAR):
                self._keep(place)
        execution.run_to(goal)
        self._is_spoiled = False
        return goal

    def run_on_to(self, goal: Place) -> None:
        """Execute all the way there, even where a copy is ahead."""
        here = self._execution.place
        if self._timeline.time_of(here) - self._before(here).time > RUNGS[0]:
            self._keep(here)
        self._is_spoiled = True
        self._execution.run_to(goal)
        self._is_spoiled = False

    def _halts_before(self, goal: Place) -> Iterator[Place]:
        for stretch, span in self._timeline.between(self._execution.place, goal, True):
            rungs = [span.stop - each for each in RUNGS if stretch.number == goal.chunk]
            for moment in (span.start, *(each for each in rungs if each > span.start)):
                yield stretch.place_of(moment)

    def _before(self, place: Place) -> Kept:
        return self._kept[bisect_right(self._kept, place, key=_place_of) - 1]

    def _keep(self, place: Place) -> None:
        new = Kept(self._timeline.time_of(place), self._execution.checkpoint())
        insort(self._kept, new, key=_place_of)
        # Each holds the pages that have changed since, which may be all that the program has.
        is_tight = _free_memory() < self._least_free
        most = max(len(self._kept) - 2, LEAST_KEPT) if is_tight else MOST_KEPT
        while len(self._kept) > most:
            others = (i for i, each in enumerate(self._kept) if i and each is not new)
            self._execution.forget(self._kept.pop(min(others, key=self._worth)).checkpoint)

    def _worth(self, index: int) -> float:
        """Compare the gap that its loss would leave with the gap that is bearable there."""
        times = [each.time for each in self._kept]
        end = max(times[-1], *self._goals)
        ahead = (goal - times[index] for goal in self._goals if goal >= times[index])
        bearable = max(min([*ahead, (end - times[0]) // FAR_SHARE]), NEAR)
        return ([*times, end][index + 1] - times[index - 1]) / bearable


def _place_of(kept: Kept) -> Place:
    return kept.checkpoint.place


def _free_memory() -> int:
    """Give the host's, or what our container leaves of it."""
    free = []
    with suppress(OSError, IndexError):
        free.append(int(re.findall(r"MemAvailable: *(\d+)", _text("/proc/meminfo"))[0]) << 10)
    with suppress(OSError, ValueError, IndexError):
        used = re.findall(r"(?m)^(?:anon|shmem) (\d+)", _text("/sys/fs/cgroup/memory.stat"))
        free.append(int(_text("/sys/fs/cgroup/memory.max")) - sum(map(int, used)))
    return min(free, default=0)


def _text(path: str) -> str:
    return Path(path).read_text()
