"""Guesses at decisions of optimized builds that went differently, but changed no call.

An optimizer moves plain computations to where they may not be needed, so their lines say little.
Stores, calls and decisions are *firm*: it seldom adds one. Between two calls that both sides made,
one side may run a firm instruction of a line of which the other runs nothing. The decision before
such a *lone* line is a suspect, and no more, since compilers also merge lines that are alike.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.arch.kinds import InstructionClass
from emutrace.base.c import Exit
from emutrace.compare.line_points import Spot
from emutrace.compare.lockstep import follow
from emutrace.compare.own_code import Level, OwnCode
from emutrace.compare.survey import ThreadPath
from emutrace.compare.sync_points import SyncPoints, with_every_block

WINDOW = 5_000_000  # Instructions. It bounds the time and the memory.
LOOK_BACK = 64  # Blocks, from a lone line to its decision.
TRIES = 4
LOW = 2**32 - 1  # A stretch, and below it a block or a line, make one number.


@dataclass(frozen=True)
class Suspect:
    """After this decision, only one run went on to the next line."""

    function: str
    file: str | None
    line: int
    recording: str  # Of that run.
    time: int
    next_file: str | None
    next_line: int


class _PathWindow:
    """The own blocks that a thread ran in the window before `end`, and its calls among them."""

    def __init__(self, own: OwnCode, calls: SyncPoints, thread: ThreadPath, end: int) -> None:
        self.own, start = own, max(thread.start, end - WINDOW)
        self.is_whole = start == thread.start
        batches = follow(own, with_every_block(own, calls), thread, start, end)
        steps = np.concatenate([each[each["time"] < end] for each, _ in batches])
        is_call = steps["is_arrival"] != 0
        self.sums = np.cumsum(np.append(np.uint64(0), steps["key"][is_call]))
        self.blocks, self.times = steps["block"][~is_call], steps["time"][~is_call]
        self._calls_before = np.cumsum(is_call)[~is_call]

        self.lines = defaultdict[int, set[Spot]](set)  # These three are by block.
        self.firm = defaultdict[int, list[Level]](list)
        self.decisions: dict[int, Level] = {}
        ran = np.flatnonzero(np.isin(own.block_of, self.blocks))
        calling = set(own.lasts[own.ends_in(Exit.CALL)].tolist())
        columns = (ran.tolist(), own.block_of[ran].tolist(), own.kinds(ran).tolist())
        for at, block, kind in zip(*columns, strict=True):
            if (levels := own.levels_at(at)) and levels[-1].line:
                self.lines[block].update(each.spot for each in levels)
                if kind & (InstructionClass.STORE | InstructionClass.DECISION) or at in calling:
                    self.firm[block].append(levels[-1])
                if kind & InstructionClass.DECISION:
                    self.decisions[block] = levels[-1]
        self.all_lines = set[Spot]().union(*self.lines.values())

    def divide(self, meetings: NDArray[np.int64]) -> None:
        """A stretch begins wherever both sides have made the same calls. The 0th has no match."""
        self.stretches = np.searchsorted(meetings, self._calls_before, "right")
        self.visits, self.firsts = np.unique(self.stretches << 32 | self.blocks, return_index=True)

    def blocks_in(self, stretch: int) -> list[int]:
        first, last = np.searchsorted(self.visits, [stretch << 32, stretch + 1 << 32])
        return list((self.visits[first:last] & LOW).tolist())

    def spread(
        self, lines: Mapping[int, Iterable[Spot]], ids: dict[Spot, int]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each of these lines in each visit: the visit, and its stretch with the line's id."""
        pairs = {(block, ids.setdefault(e, len(ids))) for block in lines for e in lines[block]}
        blocks, numbers = np.array(sorted(pairs), np.int64).reshape(-1, 2).T
        starts = np.searchsorted(blocks, self.visits & LOW)
        counts = np.searchsorted(blocks, self.visits & LOW, "right") - starts
        visits = np.repeat(np.arange(len(counts)), counts)
        rows = np.arange(len(visits)) + (starts + counts - np.cumsum(counts))[visits]
        return visits, self.visits[visits] & ~LOW | numbers[rows]


class _CandidateSuspect(NamedTuple):
    stretch: int
    decision: Level
    lone: Level
    side: int
    time: int
    is_distinct: bool  # The other side ran that line at another time, so it was not merged away.


def find_suspects(
    sides: Sequence[OwnCode],
    calls: Sequence[SyncPoints],
    threads: Sequence[ThreadPath],
    ends: Sequence[int],
    names: Sequence[str],
) -> list[Suspect]:
    """The likeliest first. The threads are at the same place at the times `ends`."""
    a, b = tours = list(map(_PathWindow, sides, calls, threads, ends))
    is_whole = a.is_whole and b.is_whole
    ours, theirs = (each.sums if is_whole else each.sums - each.sums[-1] for each in tours)
    _, *common = np.intersect1d(ours, theirs, return_indices=True)
    for tour, meetings in zip(tours, common, strict=True):
        tour.divide(np.sort(meetings)[0 if is_whole else 1 :])  # A window cuts its first stretch.
    groups = defaultdict[tuple[int, Spot], list[_CandidateSuspect]](list)
    for lead in (*_leads(a, b, 0), *_leads(b, a, 1)):
        groups[lead.stretch, lead.decision.spot].append(lead)

    def doubt(leads: list[_CandidateSuspect]) -> tuple[bool, int]:
        """Merged lines mostly come singly. And a cause comes before its effects."""
        return len(leads) == 1 and not leads[0].is_distinct, leads[0].stretch

    # What a side does after its first lone line of a stretch follows from that.
    firsts: dict[tuple[int, int], _CandidateSuspect] = {}
    for lead in sorted((e for leads in groups.values() for e in leads), key=lambda e: e.time):
        firsts.setdefault((lead.stretch, lead.side), lead)
    found: dict[Spot, Suspect] = {}
    for lead in sorted(firsts.values(), key=lambda e: doubt(groups[e.stretch, e.decision.spot])):
        suspect = Suspect(*lead.decision, names[lead.side], lead.time, *lead.lone[1:])
        found.setdefault(lead.decision.spot, suspect)
    return list(found.values())


def _leads(ours: _PathWindow, theirs: _PathWindow, side: int) -> Iterator[_CandidateSuspect]:
    """Each lone line gives one at most, from the first places at which it is seen."""
    ids: dict[Spot, int] = {}
    firm = {block: [each.spot for each in levels] for block, levels in ours.firm.items()}
    visits, keys = ours.spread(firm, ids)
    is_lone = (keys > LOW) & ~np.isin(keys, theirs.spread(theirs.lines, ids)[1])
    places, numbers, spots = ours.firsts[visits[is_lone]], keys[is_lone] & LOW, list(ids)
    for number in np.unique(numbers).tolist():
        spot = spots[number]
        for at in np.sort(places[numbers == number])[:TRIES].tolist():
            if found := _decision_before(ours, theirs, at, spot):
                time, stretch = int(ours.times[at]), int(ours.stretches[at])
                yield _CandidateSuspect(stretch, *found, side, time, spot in theirs.all_lines)
                break


def _decision_before(
    ours: _PathWindow, theirs: _PathWindow, at: int, spot: Spot
) -> tuple[Level, Level] | None:
    """Give it with the lone line, unless the two were seen together again in between."""
    stretch, firm = int(ours.stretches[at]), ours.firm[int(ours.blocks[at])]
    their_lines = set[Spot]().union(*(theirs.lines[each] for each in theirs.blocks_in(stretch)))
    index = [each.spot for each in firm].index(spot)
    lone, arm = firm[index], firm[:index]
    following = ours.decisions.get(int(ours.blocks[at]))
    has_code = theirs.own.has_code_for(lone)
    start = max(at - LOOK_BACK, int(np.searchsorted(ours.stretches, stretch)))
    for block in ours.blocks[start:at][::-1].tolist():
        decision = ours.decisions.get(block)
        if any(each.spot in their_lines for each in arm):
            break
        if decision and not has_code:
            # A compiler that knows the outcome drops the decision along with the arm.
            is_folded = decision.spot not in theirs.own.deciding_spots
            is_near = decision.spot[0] == spot[0] and decision.line < lone.line
            return (decision, lone) if is_folded and is_near else None
        if decision and decision.spot in their_lines:
            # What both arms of the next decision begin with is done before it, under one line.
            is_hoisted = following and decision.line < following.line < lone.line
            return None if is_hoisted else (decision, lone)
        arm = ours.firm[block]
    return None
