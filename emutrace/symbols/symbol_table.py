"""Finds the symbol at an address. A name is decoded only when its function is asked for."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from emutrace.base.intervals import interval_at
from emutrace.symbols.elf import c_string
from emutrace.symbols.model import FunctionSymbol, Lookup, Span
from emutrace.symbols.pieces import GLIBC_INTERNAL, PieceRole, lineage, user_name
from emutrace.symbols.stubs import is_stub_name
from emutrace.symbols.symbol_rows import ANY_UNIT, IFUNC, LOCAL, NOTYPE, WEAK, Symbols

MAX_ALIASES = 4096  # Folding identical code can leave thousands of names on one address.
MAX_NAMESAKES = 4096
RESOLVER = b".resolver"
OUTLINED = b".omp_"  # Before Clang 17, such a name does not say whose OpenMP region it is.
MAX_OUTLINED = 32
LABEL_REACH = 4096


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
            self.name.startswith(GLIBC_INTERNAL),
            len(self.name) - len(self.name.lstrip(b"_")),
            self.obsolete,
            self.binding == LOCAL,
            self.binding == WEAK,
            len(self.name),
            self.name,
        )


class SymbolTable:
    """The symbols that share a start form a place; where places overlap, the later one wins."""

    def __init__(
        self,
        symbols: Symbols,
        unwind_span_at: Lookup,
        addresses_taken: Callable[[int, int], Iterable[int]],
        is_whole: bool = True,
    ) -> None:
        self._names, self._is_whole = symbols.names, is_whole
        self._unwind_span_at, self._addresses_taken = unwind_span_at, addresses_taken
        self._rows = rows = symbols.rows.take(np.argsort(symbols.rows["start"], kind="stable"))
        starts, first_rows = np.unique(rows["start"], return_index=True)
        ends = np.maximum.reduceat(rows["end"], first_rows)
        self._first_rows = np.append(first_rows, len(rows))
        self._starts = starts.data  # Views, because bisect and indexing then give plain ints.
        self._sized = np.flatnonzero(ends > starts)
        self._sized_starts, self._sized_ends = starts[self._sized].data, ends[self._sized]
        self._reach = np.maximum.accumulate(self._sized_ends).data
        self._functions: dict[int, FunctionSymbol] = {}
        self._named: dict[bytes, list[tuple[int, Alias]]] = {}

    def span_at(self, address: int) -> Span:
        index, start, limit = interval_at(self._sized_starts, address)
        reach = self._reach[index] if index >= 0 else 0
        if address >= reach:
            return self._unsized_span_at(address, reach)
        if address >= self._sized_ends.data[index]:  # Past a nested symbol, still in an outer one.
            first = bisect_right(self._reach, address)
            ends = self._sized_ends[first : index + 1]
            outer = int(np.flatnonzero(ends > np.uint64(address))[-1])
            index, start = first + outer, int(ends[outer + 1 :].max())
        end = min(self._sized_ends.data[index], limit)
        return Span(start, end, self._function(int(self._sized[index])))

    def _unsized_span_at(self, address: int, floor: int) -> Span:
        """A symbol with no size holds up to the next symbol, section or unwind record. If those
        are far off, or the table omits functions, other code probably lies in between."""
        place, start, limit = interval_at(self._starts, address)
        if place < 0 or start < floor:
            return Span(floor, limit)
        record = self._unwind_span_at(start)
        end = min(limit, record.end, int(self._rows["limit"][self._first_rows[place]]))
        is_loose = not record.function and (not self._is_whole or end - start > LABEL_REACH)
        if address >= (end := min(end, start + LABEL_REACH) if is_loose else end):
            return Span(end, limit)
        if record.function and record.start < start and self._is_label(place):
            owner, its_start, _ = interval_at(self._starts, record.start)
            if owner >= 0 and its_start == record.start:
                place = owner
        function = self._function(place)
        return Span(start, end, function._replace(loose=is_loose and not function.stub))

    def _is_label(self, place: int) -> bool:
        return all(a.kind == NOTYPE and a.binding == LOCAL for a in self._aliases(place))

    def _aliases(self, place: int) -> list[Alias]:
        """The best comes first."""
        first, last = self._first_rows.data[place : place + 2]
        rows = self._rows[first : min(last, first + MAX_ALIASES)].tolist()
        aliases = list(map(self._alias, rows))
        return sorted(aliases, key=Alias.rank) if len(aliases) > 1 else aliases

    def _alias(self, row: tuple[int, ...]) -> Alias:
        start, end, _, offset, unit, kind, binding, obsolete = row
        name = c_string(self._names, offset)
        base, versioned, version = name.partition(b"@")
        if versioned and not is_stub_name(name):
            name, obsolete = base, not version.startswith(b"@")
        return Alias(name, unit, kind, binding, bool(obsolete), start == end)

    def _function(self, place: int) -> FunctionSymbol:
        if (function := self._functions.get(place)) is None:
            function = self._functions[place] = self._describe(place)
        return function

    def _describe(self, place: int) -> FunctionSymbol:
        aliases = self._aliases(place)
        best, start = aliases[0], self._starts[place]
        if best.kind == IFUNC:
            given = next((a.name for a in aliases if a.name.endswith(RESOLVER)), best.name)
            return FunctionSymbol(f"{user_name(given.removesuffix(RESOLVER))} (resolver)", start)
        if b"." not in best.name:
            return self._as_named(place, aliases)
        if best.name.startswith(OUTLINED) and (owner := self._outlined_from(place)) is not None:
            return self._as_piece_of(owner, start, PieceRole.INNER | PieceRole.APART)
        original, role = self._origin(best)
        if role & PieceRole.INNER and (owner := self._owner(best)) is not None:
            return self._as_piece_of(owner, start, role)
        home = self._home(original, best.unit) if original != best.name else None
        function = self._as_piece_of(place if home is None else home, start, role)
        others = dict.fromkeys([*function.aliases, *self._names_of(aliases)])
        return function._replace(aliases=tuple(n for n in others if n != function.name))

    def _as_named(self, place: int, aliases: list[Alias]) -> FunctionSymbol:
        names = self._names_of(aliases)
        return FunctionSymbol(
            names[0] or None, self._starts[place], is_stub_name(aliases[0].name), names[1:]
        )

    def _as_piece_of(self, home: int, start: int, role: PieceRole) -> FunctionSymbol:
        original, _ = self._origin(best := self._aliases(home)[0])
        first = self._home(original, best.unit) if original != best.name else None
        place = home if first is None else first
        whole = self._as_named(place, self._aliases(place))
        entry = self._starts[home] if role & PieceRole.INNER else start
        shared = None if entry == whole.entry else whole.entry
        return whole._replace(entry=entry, original=shared, apart=bool(role & PieceRole.APART))

    def _names_of(self, aliases: list[Alias]) -> tuple[str, ...]:
        symbols = [
            self._origin(each)[0] if b"." in each.name else each.name
            for each in aliases
            if each.is_empty <= aliases[0].is_empty
        ]
        return tuple(dict.fromkeys(map(user_name, symbols)))

    def _origin(self, alias: Alias) -> tuple[bytes, PieceRole]:
        """The symbol that this one was made from, and what it is to that."""
        _, original, role = lineage(alias.name)
        stem = original.partition(b".")[0]
        if stem and stem != original:
            places = (place for place, _ in self._starting(stem + RESOLVER + b"\0"))
            if any(each.kind == IFUNC for place in places for each in self._aliases(place)):
                return stem, role  # One of several versions, each for a kind of CPU.
            if (alias.kind, alias.binding) == (NOTYPE, LOCAL) and self._starting(stem + b"\0"):
                return stem, PieceRole.INNER  # NASM names a local label after the label before it.
        return original, role

    def _owner(self, piece: Alias) -> int | None:
        """The place from which an inner piece was split, wherever the linker has listed it."""
        name = piece.name
        while name := name.rpartition(b".")[0]:
            if found := self._starting(name + b"\0"):
                return max(found, key=lambda f: (*_nearness(f[1], piece.unit), f[1].unit))[0]
        return None

    def _home(self, original: bytes, unit: int) -> int | None:
        """The place that stands for all copies of a function: its own, or else the first copy's."""
        for ending in (b"\0", b"."):
            copies = [
                (place, each)
                for place, each in self._starting(original + ending)
                if any(_nearness(each, unit)) and each.kind != IFUNC
                if not each.name.endswith(RESOLVER)
                if (origin := self._origin(each))[0] == original and not origin[1] & PieceRole.INNER
            ]
            if copies:
                return max(copies, key=lambda copy: _nearness(copy[1], unit))[0]
        return None

    def _outlined_from(self, place: int) -> int | None:
        """Such code follows the function that hands its address to the runtime."""
        if b"_debug__" in self._aliases(place)[0].name:  # It is called by the next.
            place = min(place + 1, len(self._starts) - 1)
        for earlier in range(place - 1, max(place - MAX_OUTLINED, -1), -1):
            if self._starts[place] in self._addresses_taken(*self._starts[earlier : earlier + 2]):
                if not self._aliases(earlier)[0].name.startswith(OUTLINED):
                    return earlier
                place = earlier + (b"_debug__" in self._aliases(earlier)[0].name)
        return None

    def _starting(self, prefix: bytes) -> list[tuple[int, Alias]]:
        """The symbols whose names begin so, with their places. A name ends in a zero."""
        if (known := self._named.get(prefix)) is None:
            offsets = [-1]
            while len(offsets) <= MAX_NAMESAKES:
                if (found := self._names.find(prefix, offsets[-1] + 1)) < 0:
                    break
                offsets.append(found)
            places = np.flatnonzero(np.isin(self._rows["name"], offsets[1:], kind="sort"))
            rows = self._rows.take(places).tolist()
            known = [(bisect_right(self._starts, row[0]) - 1, self._alias(row)) for row in rows]
            self._named[prefix] = known
        return known


def _nearness(symbol: Alias, unit: int) -> tuple[bool, bool]:
    """In an object file, a name means that file's own static, or else a symbol of all files."""
    return symbol.unit == unit, symbol.unit == ANY_UNIT
