"""Finds the symbol at an address. A name is decoded only when its function is asked for."""

import re
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from emutrace.symbols.demangle import plain_name
from emutrace.symbols.elf import c_string
from emutrace.symbols.model import NO_LIMIT, Function, Lookup, Span
from emutrace.symbols.stubs import is_stub_name
from emutrace.symbols.symbol_rows import IFUNC, LOCAL, NOTYPE, WEAK, Symbols

COLD_SUFFIX = re.compile(rb"(?<=.)\.cold(\.\d+)?$")
MAX_ALIASES = 256  # Folding identical code can leave thousands of names on one address.


class Alias(NamedTuple):
    name: bytes  # Without a version.
    unit: int
    kind: int
    binding: int
    obsolete: bool
    is_empty: bool

    def rank(self) -> tuple[object, ...]:
        """Lowest for the name that a programmer would have written."""
        return (
            self.kind != IFUNC,
            self.is_empty,  # A part with no code shares the address of whatever follows it.
            self.kind == NOTYPE,
            self.name.startswith((b"__GI_", b"__EI_")),  # glibc's names for its own use.
            len(self.name) - len(self.name.lstrip(b"_")),
            self.obsolete,
            self.binding == LOCAL,
            self.binding == WEAK,
            len(self.name),
            self.name,
        )


class SymbolTable:
    """The symbols that share a start form a place; where places overlap, the later one wins."""

    def __init__(self, symbols: Symbols, unwind_span_at: Lookup) -> None:
        self._names = symbols.names
        self._unwind_span_at = unwind_span_at
        self._rows = rows = symbols.rows.take(np.argsort(symbols.rows["start"], kind="stable"))
        starts, first_rows = np.unique(rows["start"], return_index=True)
        ends = np.maximum.reduceat(rows["end"], first_rows)
        self._first_rows = np.append(first_rows, len(rows))
        self._starts = starts.data  # Views, because bisect and indexing then give plain ints.
        self._sized = np.flatnonzero(ends > starts)
        self._sized_starts, self._sized_ends = starts[self._sized].data, ends[self._sized]
        self._reach = np.maximum.accumulate(self._sized_ends).data
        self._functions: dict[int, Function] = {}

    def span_at(self, address: int) -> Span:
        index = bisect_right(self._sized_starts, address) - 1
        following = index + 1 < len(self._sized_starts)
        limit = self._sized_starts[index + 1] if following else NO_LIMIT
        reach = self._reach[index] if index >= 0 else 0
        if address >= reach:
            return self._unsized_span_at(address, reach, limit)
        start = self._sized_starts[index]
        if address >= self._sized_ends.data[index]:  # Past a nested symbol, still in an outer one.
            first = bisect_right(self._reach, address)
            ends = self._sized_ends[first : index + 1]
            outer = int(np.flatnonzero(ends > np.uint64(address))[-1])
            index, start = first + outer, int(ends[outer + 1 :].max())
        end = min(self._sized_ends.data[index], limit)
        return Span(start, end, self._function(int(self._sized[index])))

    def _unsized_span_at(self, address: int, floor: int, limit: int) -> Span:
        """A symbol with no size holds up to the next symbol, section or unwind record."""
        place = bisect_right(self._starts, address) - 1
        if place + 1 < len(self._starts):
            limit = self._starts[place + 1]
        if place < 0 or (start := self._starts[place]) < floor:
            return Span(floor, limit)
        record = self._unwind_span_at(start)
        end = min(limit, record.end, int(self._rows["limit"][self._first_rows[place]]))
        if address >= end:
            return Span(end, limit)
        if record.function and record.start < start and self._is_label(place):
            owner = bisect_right(self._starts, record.start) - 1
            if owner >= 0 and self._starts[owner] == record.start:
                place = owner
        return Span(start, end, self._function(place))

    def _is_label(self, place: int) -> bool:
        return all(a.kind == NOTYPE and a.binding == LOCAL for a in self._aliases(place))

    def _aliases(self, place: int) -> list[Alias]:
        first, last = self._first_rows.data[place : place + 2]
        aliases = []
        rows = self._rows[first : min(last, first + MAX_ALIASES)].tolist()
        for start, end, _, offset, unit, kind, binding, obsolete in rows:
            name = c_string(self._names, offset)
            base, versioned, version = name.partition(b"@")
            if versioned and not is_stub_name(name):
                name, obsolete = base, not version.startswith(b"@")
            aliases.append(Alias(name, unit, kind, binding, obsolete, start == end))
        return aliases

    def _function(self, place: int) -> Function:
        if (function := self._functions.get(place)) is None:
            function = self._functions[place] = self._describe(place)
        return function

    def _describe(self, place: int) -> Function:
        best = min(self._aliases(place), key=Alias.rank)
        if cold := COLD_SUFFIX.search(best.name):
            best = best._replace(name=best.name[: cold.start()])
            if (hot := self._place_named(best.name, best.unit)) is not None:
                place, best = hot, min(self._aliases(hot), key=Alias.rank)
        name = plain_name(best.name) + (" (resolver)" if best.kind == IFUNC else "")
        return Function(name or None, self._starts[place], is_stub_name(best.name))

    def _place_named(self, name: bytes, unit: int) -> int | None:
        """The place that name means inside one object file."""
        offsets = [-1]
        while len(offsets) <= MAX_ALIASES * 16:
            if (found := self._names.find(name + b"\0", offsets[-1] + 1)) < 0:
                break
            offsets.append(found)
        rows = self._rows[np.isin(self._rows["name"], offsets)]
        if not len(rows):
            return None
        # Its own static, else a global, else a hidden one: linkers list those last, as locals.
        best = max(
            rows,
            key=lambda r: (
                r["binding"] == LOCAL and r["unit"] == unit,
                r["binding"] != LOCAL,
                r["unit"],
            ),
        )
        return bisect_right(self._starts, int(best["start"])) - 1
