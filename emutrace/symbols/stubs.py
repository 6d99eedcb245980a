"""Recognizes the glue that linkers and compilers put between a caller and its callee."""

import re
from functools import cache

from emutrace.arch import ALL, symbol_quirks
from emutrace.base.intervals import IntervalMap
from emutrace.base.text import from_guest
from emutrace.symbols.elf import Elf
from emutrace.symbols.model import FunctionSymbol, Lookup, Span

SECTIONS = {b".plt", b".iplt", b".plt.got", b".plt.sec", b".plt.bnd", b".glue_7", b".glue_7t"}
WINDOW, LONGEST_STUB = 1 << 14, 256

LINKERS_NAMES = rb"__.+_veneer", rb".+-tramp\d+"  # GNU ld's, and Go's.
NAMES = re.compile(b"|".join(sum((arch.symbols.stub_names for arch in ALL), LINKERS_NAMES)))


def is_stub_name(name: bytes) -> bool:
    return NAMES.fullmatch(name) is not None


class StubSections:
    """Each procedure linkage table counts as one stub, named after its section."""

    def __init__(self, elf: Elf) -> None:
        self._stubs = IntervalMap[FunctionSymbol]()
        for each in elf.sections:
            if each.name in SECTIONS and each.is_code:
                stub = FunctionSymbol(from_guest(each.name), each.address, stub=True)
                self._stubs.put(each.address, each.address + each.size, stub)

    def span_at(self, address: int) -> Span:
        return Span(*self._stubs.around(address))


class NamelessCode:
    """The bounds that unwind tables give, and the stubs that their bytes give away."""

    def __init__(self, elf: Elf, unwind_span_at: Lookup) -> None:
        self._elf, self._unwind_span_at = elf, unwind_span_at
        known = symbol_quirks(elf.machine)
        patterns = known.stubs + (() if elf.sections else known.linkage)
        self._patterns = [(skip, re.compile(each, re.DOTALL)) for skip, each in patterns]
        self._has_records_in_stubs = known.has_records_in_stubs
        self._stubs_in = cache(self._find)

    def span_at(self, address: int) -> Span:
        start, end, function = self._unwind_span_at(address)
        if function and not function.loose:
            if self._has_records_in_stubs:
                is_stub = bool(self._stubs_in(start - start % WINDOW).at(start))
            else:
                code = self._elf.loaded(start, LONGEST_STUB) if self._patterns else b""
                is_stub = any(pattern.match(code, skip) for skip, pattern in self._patterns)
            return Span(start, end, function._replace(stub=is_stub))
        if not any(address in part for part in self._elf.code):
            following = (part.start for part in self._elf.code if part.start > address)
            return Span(address, min([end, *following]), function)
        first = address - address % WINDOW
        low, high, stub = self._stubs_in(first).around(address)
        return Span(max(start, first, low), min(end, first + WINDOW, high), stub or function)

    def _find(self, first: int) -> IntervalMap[FunctionSymbol]:
        found = []
        for part in self._elf.code if self._patterns else ():
            start = max(part.start, first - LONGEST_STUB)
            code = self._elf.loaded(start, min(part.stop, first + WINDOW + LONGEST_STUB) - start)
            for skip, pattern in self._patterns:
                for match in pattern.finditer(code):
                    entry = start + match.start() - skip
                    found.append(
                        (entry, start + match.end(), FunctionSymbol(None, entry, stub=True))
                    )
        return IntervalMap(reversed(found))  # The first pattern wins.
