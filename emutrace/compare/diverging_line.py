"""Finds the line that made two paths diverge, from what each ran since their last common step."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emutrace.arch.kinds import InstructionClass
from emutrace.base.c import NO_BLOCK, BlockFlag, Exit
from emutrace.compare.line_points import Spot
from emutrace.compare.lockstep import Step, follow
from emutrace.compare.own_code import Level, OwnCode
from emutrace.compare.survey import ThreadPath
from emutrace.compare.sync_points import every_block
from emutrace.engine.engine import END_OF_TIME

RawFrame = tuple[int, int, int, int, int]  # The fields of struct stack_entry.


class PathSection:
    """One side, from the last common step up to its next: how often each block ran, and when."""

    def __init__(self, own: OwnCode, thread: ThreadPath, last: Step, step: Step) -> None:
        self.own, self.thread, self.step = own, thread, step
        self.time = thread.end if step is None else int(step["time"])
        self._runs = np.zeros(len(own.blocks), np.int64)
        self._latest = np.zeros(len(own.blocks), np.uint64)
        self.frames = self._walk(thread.start if last is None else int(last["time"]))
        self.is_call = step is not None and bool(
            step["is_arrival"] and own.has_flag(BlockFlag.ENTRY)[step["block"]]
        )
        callers = self.frames[:-1] if self.is_call else self.frames
        self.stack = [  # Of own functions only, inlined ones among them.
            level
            for block, instruction, *_ in callers
            if block != NO_BLOCK
            for level in own.levels_at(own.firsts[block] + instruction)
        ]
        self.visits, self.decided = Counter[Spot](), Counter[Spot]()
        self.ends: list[int] = []  # The blocks, in the order of their last runs.
        ran = np.flatnonzero(self._runs)
        self.decisions = set(
            ran[own.kinds(own.lasts[ran]) & InstructionClass.DECISION != 0].tolist()
        )
        for block in ran[np.argsort(self._latest[ran], kind="stable")].tolist():
            instructions = range(own.firsts[block], own.lasts[block] + 1)
            spots = {level.spot for each in instructions for level in own.levels_at(each)}
            self.visits.update(dict.fromkeys(spots, int(self._runs[block])))
            if block in self.decisions:
                self.decided[self.end_of(block).spot] += int(self._runs[block])
            self.ends.append(block)
        if step is not None:  # It may lie in the middle of its block.
            before = own.firsts[step["block"]] + np.arange(step["instruction"])
            self.visits.update({level.spot for each in before for level in own.levels_at(each)})

    def end_of(self, block: int) -> Level:
        return self.own.level_at(self.own.lasts[block])

    def calls_after(self, spot: Spot) -> set[Spot]:
        """The lines that made calls after the last decision on this one."""
        found, is_call = set(), self.own.ends_in(Exit.CALL)
        for block in reversed(self.ends):
            if block in self.decisions and self.end_of(block).spot == spot:
                break
            if is_call[block]:
                found.add(self.end_of(block).spot)
        return found

    def _walk(self, start: int) -> list[RawFrame]:
        own, thread, step = self.own, self.thread, self.step
        until = END_OF_TIME if step is None else self.time
        points = every_block(own, None if step is None else int(step["block"]))
        frames: list[RawFrame] = []
        for steps, stack in follow(own, points, thread, start, until):
            steps = steps[(steps["time"] < until) & own.is_own[steps["block"]]]
            self._runs += np.bincount(steps["block"], minlength=len(self._runs))
            self._latest[steps["block"]] = steps["time"]
            frames = frames if stack is None else stack.tolist()
        if step is not None:
            return self._at_step(frames)
        while own.process_images and frames and own.code.space(frames[-1][2]) != "user":
            frames.pop()  # How a kernel ends a thread is beside the point.
        return frames

    def _at_step(self, frames: list[RawFrame]) -> list[RawFrame]:
        """The engine stopped at the end of the step's block, or in a trap just after."""
        own, block, source = self.own, int(self.step["block"]), int(self.step["source"])
        function = int(own.blocks["function"][block])
        depths = [depth for depth, each in enumerate(frames) if each[2] == function]
        frames = frames[: depths[-1]] if depths else frames
        is_call = self.step["is_arrival"] and own.has_flag(BlockFlag.ENTRY)[block]
        if is_call and source != NO_BLOCK and own.is_own[source]:
            caller = int(own.blocks["function"][source])
            is_tail_call = not own.ends_in(Exit.CALL)[source] and caller != function
            if is_tail_call:  # It took its caller's frame.
                frames.append((source, int(own.lasts[source] - own.firsts[source]), caller, 0, 0))
        return [*frames, (block, int(self.step["instruction"]), function, 0, 0)]


@dataclass(frozen=True)
class DivergingLine:
    level: Level | None  # None if neither side was in its own code.
    is_deciding_line: bool  # If not, it is the first line at which the sides are seen apart.


def find_diverging_line(a: PathSection, b: PathSection, has_same_lines: bool) -> DivergingLine:
    for ours, theirs in ((a, b), (b, a)):
        if ours.step is None and ours.thread.crashed and ours.stack:
            fatal = ours.stack[-1]
            if theirs.visits[fatal.spot] >= ours.visits[fatal.spot]:
                return DivergingLine(fatal, bool(fatal.line))
    found = [each for each in (_last_decision(a, b), _last_decision(b, a)) if each]
    if found and has_same_lines:
        level = min(found, key=lambda each: each[:-1]).level
        return DivergingLine(level, bool(level.line))
    return DivergingLine(_where_stacks_differ(a.stack, b.stack), False)


class _Candidate(NamedTuple):
    """The fields before `level` are a sort key: the lower, the likelier."""

    is_overrun: bool  # We came to it more often than the other side, which must have left before.
    follows_overrun: bool
    is_shared: bool  # A decision that only one side has comes after those that both have.
    line: int
    level: Level


def _last_decision(ours: PathSection, theirs: PathSection) -> _Candidate | None:
    """Give our last decision that the other side faced too."""
    overrun: _Candidate | None = None
    for level, is_shared, their_count in _decisions_of_both(ours, theirs):
        is_overrun = their_count < ours.decided[level.spot]
        found = _Candidate(is_overrun, overrun is not None, is_shared, level.line, level)
        if not is_overrun:
            return found
        overrun = overrun or found
    return overrun


def _decisions_of_both(
    ours: PathSection, theirs: PathSection
) -> Iterator[tuple[Level, bool, float]]:
    """The latest first: whether the other side has a branch for it, and how often it came there.

    It has none if its compiler knew the outcome. It then ran other code of that line, or has none.
    """
    own, other = ours.own, theirs.own
    open_here = {each.spot[0] for each in ours.stack}
    open_anywhere = open_here | {each.spot[0] for each in theirs.stack}
    dropped: Level | None = None
    for block in reversed(ours.ends):
        levels = own.levels_at(own.lasts[block])
        level, functions = levels[-1], {each.spot[0] for each in levels}
        if block not in ours.decisions or (open_anywhere and not functions & open_anywhere):
            continue
        spot = level.spot
        is_folded = bool(level.line) and spot not in other.deciding_spots
        if is_folded and other.compilers and not other.has_code_for(level):
            dropped = level  # Unless it lies in an arm that was dropped with an earlier one.
        elif dropped:
            break
        elif is_folded and functions & open_here and theirs.visits[spot]:
            yield level, False, theirs.visits[spot]
        elif theirs.decided[spot]:
            if ours.calls_after(spot) & theirs.calls_after(spot):
                return  # They were still together after it.
            yield level, True, theirs.decided[spot]
    if dropped:
        yield dropped, False, math.inf


def _where_stacks_differ(a: list[Level], b: list[Level]) -> Level | None:
    """The innermost function that both are in, at the earlier of their lines."""
    found = (a or b)[-1] if a or b else None
    for ours, theirs in zip(a, b, strict=False):
        if ours.spot[0] != theirs.spot[0]:
            break
        found = min(ours, theirs, key=lambda each: each.line or math.inf)
        if ours.line != theirs.line:
            break
    return found
