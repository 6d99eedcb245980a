"""Answers for source positions, reading only the units that hold the addresses asked for."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from emutrace.base.cache import Memos
from emutrace.base.intervals import NO_LIMIT, IntervalMap
from emutrace.symbols.dwarf.compilers import compiler_of
from emutrace.symbols.dwarf.positions import Intervals, Positions
from emutrace.symbols.dwarf.ranges import unit_ranges
from emutrace.symbols.dwarf.scopes import NOWHERE
from emutrace.symbols.dwarf.units import DebugInfo
from emutrace.symbols.elf import Elf
from emutrace.symbols.model import DAMAGE, CompiledUnit, Source


class DwarfReader:
    def __init__(self, elf: Elf, shared: Elf | None, cache: Memos) -> None:
        self._info = DebugInfo(elf, DebugInfo(shared) if shared else None)
        self._code = IntervalMap((part.start, part.stop, True) for part in elf.code)
        self._cache = cache

    def sources(
        self, addresses: NDArray[np.uint64]
    ) -> Iterator[tuple[int, int, tuple[Source, ...]]]:
        """For sorted addresses: each slice of them that shares a position, and that position."""
        owners = self._unit_index().at(addresses)
        order = np.argsort(owners, kind="stable")
        units, firsts = np.unique(owners[order], return_index=True)
        for unit, members in zip(units.tolist(), np.split(order, firsts[1:]), strict=False):
            if unit == NOWHERE or (positions := self._positions(unit)) is None:
                continue
            levels = positions.innermost.at(addresses[members])
            known = levels != NOWHERE
            members, levels = members[known], levels[known]
            distinct, starts, counts = np.unique(levels, return_index=True, return_counts=True)
            firsts, lasts = members[starts], members[starts + counts - 1]
            found = positions.sources(distinct)
            yield from zip(firsts.tolist(), (lasts + 1).tolist(), found, strict=True)

    def position_starts(self) -> Iterator[int]:
        for unit in np.unique(self._unit_index().values).tolist():
            if unit != NOWHERE and (positions := self._positions(unit)):
                starts, levels = positions.innermost
                yield from starts[levels != NOWHERE].tolist()

    def units(self, addresses: NDArray[np.uint64]) -> Iterator[CompiledUnit]:
        """Describe those that hold any of the addresses."""
        for unit in np.unique(self._unit_index().at(addresses)).tolist():
            if unit != NOWHERE and (positions := self._positions(unit)):
                compiler = compiler_of(self._info.unit(unit))
                has_marks = re.match(r"gcc \d+ -O(?!0)", compiler)
                marked = positions.statements(addresses) if has_marks else []
                yield CompiledUnit(compiler, positions.lines(), marked, positions.twins(addresses))

    def _is_live(self, start: int, end: int) -> bool:
        """Linkers leave the addresses of discarded functions at zero or at the very top."""
        return bool(self._code.at(start)) and start < end <= NO_LIMIT

    def _unit_index(self) -> Intervals:
        if parts := self._cache.load("index"):
            return Intervals.from_parts(parts)
        ranges = [r for r in unit_ranges(self._info) if self._is_live(r[0], r[1])]
        index = Intervals.paint(ranges[::-1])  # Of several copies of a function, the first is kept.
        self._remember("index", index.to_parts())
        return index

    def _positions(self, unit: int) -> Positions | None:
        if parts := self._cache.load(f"{unit:x}"):
            return Positions.from_parts(parts)
        try:
            positions = Positions.read(self._info.unit(unit), self._is_live)
        except DAMAGE:
            return None
        self._remember(f"{unit:x}", positions.to_parts())
        return positions

    def _remember(self, name: str, parts: list[bytes]) -> None:
        if self._info.elf.read(0, 1):  # Otherwise it was rewritten, and parts may be incomplete.
            self._cache.store(name, parts)
