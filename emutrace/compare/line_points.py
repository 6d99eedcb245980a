"""Picks the source lines that show the path of an unoptimized build.

Even without optimization, builds visit the lines of a loop's head or a long expression in
different orders. A line whose code is one straight piece runs once each time that control passes
it, in any build; and each arm of a decision holds such a line, unless it is on the decision's own.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emutrace.base.c import BlockFlag, Exit
from emutrace.compare.own_code import Level, OwnCode

Spot = tuple[str, int]
CodeAddress = tuple[int, int]  # A module and an address.


@dataclass
class _LineVisit:
    level: Level
    start: CodeAddress
    starts_arm: bool  # Control only gets here by a branch, or by passing a decision.
    pieces: int = 0
    decisions: int = 0
    arm: CodeAddress | None = None  # What follows its last decision on the same line.
    does_work: bool = False  # It is more than a jump.
    is_edge: bool = False  # It holds a function's entry, or a return.

    @property
    def is_straight(self) -> bool:
        return self.pieces == 1 and not self.decisions and self.does_work and not self.is_edge


def line_points(sides: tuple[OwnCode, OwnCode], keen: bool) -> list[dict[CodeAddress, object]]:
    """For each side, the instructions that are sync points, and what each stands for."""
    a, b = (_lines(each) for each in sides)
    return [_points(a, b, sides[1], keen), _points(b, a, sides[0], keen)]


def _points(
    ours: dict[Spot, _LineVisit], theirs: dict[Spot, _LineVisit], other: OwnCode, keen: bool
) -> dict[CodeAddress, object]:
    # A compiler drops a decision whose outcome it knows, with the arm that can't be reached.
    folded = {
        spot[0]
        for spot, line in ours.items()
        if line.decisions and spot not in other.deciding_spots
        if spot in theirs or not other.has_code_for(line.level)
    }
    points: dict[CodeAddress, object] = {}
    for spot, line in ours.items():
        twin = theirs.get(spot)
        if line.is_straight and twin:
            is_point = twin.is_straight
        else:
            is_dropped_arm = line.starts_arm and spot[0] in folded
            is_point = line.is_straight and (other.has_code_for(line.level) or is_dropped_arm)
        if is_point:
            points[line.start] = spot
        is_short_if = all(e.pieces == 1 and e.decisions <= 1 for e in (line, twin or line))
        if keen and line.arm and is_short_if:
            points[line.arm] = (*spot, "arm taken")
    return points


def _lines(own: OwnCode) -> dict[Spot, _LineVisit]:
    def at_ends(ends: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.isin(places, places[ends])

    places = own.block_modules[own.block_of] << np.uint64(48) ^ own.addresses
    chosen = np.flatnonzero(own.is_own[own.block_of])
    chosen = chosen[np.unique(places[chosen], return_index=True)[1]]
    is_edge = at_ends(own.lasts[own.ends_in(Exit.RETURN)])
    is_edge |= at_ends(own.firsts[own.has_flag(BlockFlag.ENTRY)])
    columns = (
        own.block_modules[own.block_of],
        own.addresses,
        at_ends(own.lasts[own.decides]),
        at_ends(own.lasts[own.ends_in(Exit.PLAIN)]),
        is_edge,
    )
    rows = zip(chosen.tolist(), *(each[chosen].tolist() for each in columns), strict=True)
    lines: dict[Spot, _LineVisit] = {}
    before, has_decided, has_branched = None, False, False
    for instruction, module, address, decides, branches, edge in rows:
        level = own.level_at(instruction)
        line = lines.setdefault(level.spot, _LineVisit(level, (module, address), has_branched))
        line.pieces += line is not before
        line.decisions += decides
        line.does_work |= not branches
        line.is_edge |= edge
        if has_decided and line is before:
            line.arm = (module, address)
        before, has_decided, has_branched = line, decides, branches
    return {spot: line for spot, line in lines.items() if spot[1]}
