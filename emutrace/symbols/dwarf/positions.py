"""A unit boiled down to flat arrays, which are quick to search and to cache."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.base.intervals import NO_LIMIT
from emutrace.symbols.dwarf.compilers import compiler_of
from emutrace.symbols.dwarf.lines import LineProgram
from emutrace.symbols.dwarf.scopes import NOWHERE, Scope, scopes
from emutrace.symbols.dwarf.units import Unit
from emutrace.symbols.model import DAMAGE, MAX_INLINE_DEPTH, Source
from emutrace.symbols.pieces import user_name

LINE_MASK = 0x7FFFFFFF
MARK = np.dtype([("address", "u8"), ("file", "u4"), ("line", "u4"), ("column", "u4")])


class Intervals(NamedTuple):
    """values[i] holds from starts[i] up to the next start. The first start is zero."""

    starts: NDArray[np.uint64]
    values: NDArray[np.int64]

    @classmethod
    def paint(cls, ranges: Sequence[tuple[int, int, int]]) -> "Intervals":
        """From starts, ends and values; a later range covers an earlier. Gaps are NOWHERE."""
        table = np.fromiter(chain.from_iterable(ranges), np.uint64).reshape(-1, 3)
        starts = np.unique(np.append(table[:, :2], np.uint64(0)))
        values = np.full(len(starts), NOWHERE, np.int64)
        places = np.searchsorted(starts, table[:, :2]).tolist()
        for (first, end), value in zip(places, table[:, 2].astype(np.int64).tolist(), strict=True):
            values[first:end] = value
        return cls(starts, values)

    def at(self, addresses: NDArray[np.uint64]) -> NDArray[np.int64]:
        return self.values[np.searchsorted(self.starts, addresses, side="right") - 1]

    def to_parts(self) -> list[bytes]:
        return [self.starts.tobytes(), self.values.tobytes()]

    @classmethod
    def from_parts(cls, parts: Sequence[bytes]) -> "Intervals":
        return cls(np.frombuffer(parts[0], np.uint64), np.frombuffer(parts[1], np.int64))


class Positions:
    """Maps an address to a level: the level it was inlined at, a function, a file and a line."""

    def __init__(
        self,
        innermost: Intervals,
        levels: NDArray[np.int32],
        texts: list[str],
        marks: NDArray[Any],
        twins: NDArray[np.uint64],
    ) -> None:
        self.innermost = innermost
        self._levels, self._texts, self._marks, self._twins = levels, texts, marks, twins

    @classmethod
    def read(cls, unit: Unit, is_live: Callable[[int, int], bool]) -> "Positions":
        program = LineProgram(unit)
        texts = {"": 0}
        file_text = cache(lambda number: texts.setdefault(program.file(number), len(texts)))
        lines, rows, marks = _lines(program, file_text, is_live)
        found: list[Scope] = []
        with suppress(*DAMAGE):
            found.extend(scopes(unit, is_live))

        # Each scope gives a level for its call, and one for each line in it. The last row of
        # these two arrays serves code that is in no scope, since NOWHERE indexes it.
        names = np.array([*(texts.setdefault(s.name, len(texts)) for s in found), 0])
        outers = np.array([*(s.outer for s in found), NOWHERE])
        call_of = np.where(outers == NOWHERE, NOWHERE, np.arange(len(outers)))
        sites = [*((file_text(s.call_file), s.call_line & LINE_MASK) for s in found), (0, 0)]
        calls = np.column_stack([call_of[outers], names[outers], sites])

        owners = Intervals.paint([(*r, n) for n, scope in enumerate(found) for r in scope.ranges])
        starts = np.union1d(lines.starts, owners.starts)
        owner, row = owners.at(starts), lines.at(starts)
        places = rows[row]
        if "-O0" in compiler_of(unit):
            places[_outlast_calls(places, owner, outers, np.array(sites)), 1] = 0
        leaves = np.column_stack([call_of[owner], names[owner], places])
        numbers = np.where(row == NOWHERE, NOWHERE, len(calls) + np.arange(len(starts)))
        levels = np.concatenate([calls, leaves]).astype(np.int32)
        return cls(Intervals(starts, numbers), levels, list(texts), marks, _twins(found))

    def sources(self, levels: NDArray[np.int64]) -> list[tuple[Source, ...]]:
        """For each level, the position there, outermost first."""
        texts = self._texts
        name = cache(lambda number: user_name(texts[number].encode()) or None)
        calls: dict[int, tuple[Source, ...]] = {NOWHERE: ()}

        def position(level: list[int], depth: int) -> tuple[Source, ...]:
            outer, function, file, line = level
            if outer not in calls and depth < MAX_INLINE_DEPTH:
                above = position(self._levels[outer].tolist(), depth + 1)
                calls[outer] = above[:MAX_INLINE_DEPTH]
            return (*calls.get(outer, ()), Source(name(function), texts[file], line))

        return [position(level, 0) for level in self._levels[levels].tolist()]

    def lines(self) -> dict[str, list[int]]:
        """By file, the lines that have code."""
        places = self._levels[:, 2:].astype(np.int64)
        files, lines = np.divmod(np.unique(places[:, 0] << 32 | places[:, 1]), 1 << 32)
        return {self._texts[f]: lines[files == f].tolist() for f in np.unique(files).tolist() if f}

    def statements(self, addresses: NDArray[np.uint64]) -> list[tuple[int, str, int, int]]:
        """Where statements begin at these sorted addresses: the address, file, line and column.
        A line whose statements all lie elsewhere is there once, with the address 0."""
        if not len(marks := self._marks):
            return []
        nearest = addresses.take(np.searchsorted(addresses, marks["address"]), mode="clip")
        is_there, lines = nearest == marks["address"], marks["file"].astype(np.int64) << 32
        lines |= marks["line"]
        found = marks[is_there].tolist()
        # It matters only for a line of which some code is at these addresses all the same.
        levels = self._levels[self.innermost.at(addresses)].astype(np.int64)
        others = set(lines[~is_there].tolist()) - set(lines[is_there].tolist())
        others &= set((levels[:, 2] << 32 | levels[:, 3]).tolist())
        found += [(0, *divmod(each, 1 << 32), 0) for each in sorted(others)]
        return [(address, self._texts[file], line, column) for address, file, line, column in found]

    def twins(self, addresses: NDArray[np.uint64]) -> list[list[int]]:
        """Those of `_twins` that hold any of these sorted addresses."""
        places = np.searchsorted(addresses, self._twins[:, :2])
        return list(self._twins[places[:, 0] < places[:, 1]].tolist())

    def to_parts(self) -> list[bytes]:
        texts = "\0".join(self._texts).encode()
        levels, *rest = (each.tobytes() for each in (self._levels, self._marks, self._twins))
        return [*self.innermost.to_parts(), levels, texts, *rest]

    @classmethod
    def from_parts(cls, parts: Sequence[bytes]) -> "Positions":
        levels = np.frombuffer(parts[2], np.int32).reshape(-1, 4)
        texts, marks = parts[3].decode().split("\0"), np.frombuffer(parts[4], MARK)
        twins = np.frombuffer(parts[5], np.uint64).reshape(-1, 4)
        return cls(Intervals.from_parts(parts), levels, texts, marks, twins)


def _outlast_calls(
    places: NDArray[Any], owner: NDArray[Any], outers: NDArray[Any], sites: NDArray[Any]
) -> Any:
    """GCC may let an inlined call's last line run on into the other arm of `a ? f() : g()`."""
    is_new = np.append(True, (places[1:] != places[:-1]).any(axis=1))
    began_in = owner[np.maximum.accumulate(np.arange(len(places)) * is_new)]
    is_elsewhere = (places != sites[began_in]).any(axis=1)
    return (outers[began_in] == owner) & (owner != NOWHERE) & is_elsewhere


def _twins(found: Sequence[Scope]) -> NDArray[np.uint64]:
    """The calls that have the position of an earlier one, as the second in `f(a) + f(b)` has.
    A row has a start, an end, the depth of inlining and the number of the earlier calls."""
    rows: list[tuple[int, int, int, int]] = []
    depths, seen = {NOWHERE: -1}, Counter[tuple[object, ...]]()
    for number, scope in enumerate(found):
        depth = depths[number] = depths[scope.outer] + 1
        if depth and (earlier := seen[scope[:-1]]):
            rows += ((*each, depth, earlier) for each in scope.ranges)
        seen[scope[:-1]] += 1
    return np.array(rows, np.uint64).reshape(-1, 4)


def _lines(
    program: LineProgram, file_text: Callable[[int], int], is_live: Callable[[int, int], bool]
) -> tuple[Intervals, NDArray[Any], NDArray[Any]]:
    """Which row holds at each address, each row's file and line, and the marks of statements.

    When GCC optimizes, it marks where each statement begins, even one that has no code there.
    Otherwise it marks every row, which says nothing."""
    ranges: list[tuple[int, int, int]] = []
    rows: list[tuple[int, int]] = []
    marks: list[tuple[int, int, int, int]] = []
    has_others = False
    with suppress(*DAMAGE):
        for sequence in program.sequences():
            if is_live(sequence[0][0], sequence[-1][0]):
                for (start, file, line, column, begins), (end, _, _, _, _) in pairwise(sequence):
                    if not begins:
                        has_others = True
                    elif 0 <= start <= NO_LIMIT:
                        marks.append((start, file_text(file), line & LINE_MASK, column & LINE_MASK))
                    if start < end <= NO_LIMIT:
                        ranges.append((start, end, len(rows)))
                        rows.append((file_text(file), line & LINE_MASK))
    return Intervals.paint(ranges), np.array([*rows, (0, 0)]), np.array(marks * has_others, MARK)
