"""One ELF file, and every source of names for its code in order of rank."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from emutrace.base.cache import Memos
from emutrace.base.intervals import NO_LIMIT, PAGE, IntervalMap, interval_at
from emutrace.symbols.call_targets import piece_starts
from emutrace.symbols.debug_files import mini_debug_info, shared_debug_file, split_debug_file
from emutrace.symbols.elf import SHT_NOBITS, Elf
from emutrace.symbols.go import GoTable, go_table
from emutrace.symbols.ifuncs import ifunc_targets, taken_by
from emutrace.symbols.model import DAMAGE, CompiledUnit, FunctionSymbol, Source, Span, named_after
from emutrace.symbols.stubs import NamelessCode, StubSections
from emutrace.symbols.symbol_rows import dynamic_symbols, static_symbols
from emutrace.symbols.symbol_table import SymbolTable
from emutrace.symbols.unwind import ArmIndex, EhFrame
from emutrace.symbols.variables import VariableSymbol, variables_in

if TYPE_CHECKING:
    from emutrace.symbols.dwarf.reader import DwarfReader

SOURCE_CACHE = "sources-6"  # Count up when the contents change.

SPLIT_SIZES = range(512, 1 << 24)  # Less code without bounds is just what starts a program.


class FunctionLookup(Protocol):
    def span_at(self, address: int) -> Span: ...


class RankedTables:
    """Asks tables in turn, and loads each when the ones before it first have no answer."""

    def __init__(self, *loaders: Callable[[], FunctionLookup | None]) -> None:
        self._waiting = list(loaders)
        self._tables: list[FunctionLookup] = []

    def span_at(self, address: int) -> Span:
        start, end, asked = 0, NO_LIMIT, 0
        while asked < len(self._tables) or self._load_next():
            span = self._tables[asked].span_at(address)
            start, end, asked = max(start, span.start), min(end, span.end), asked + 1
            if span.function:
                return Span(start, end, span.function)
        return Span(start, end)

    def _load_next(self) -> bool:
        while self._waiting:
            with suppress(*DAMAGE):
                if table := self._waiting.pop(0)():
                    self._tables.append(table)
                    return True
        return False


class Image:
    """A program or library. Addresses are link-time addresses."""

    def __init__(self, elf: Elf, path: Path, debug_roots: Sequence[Path]) -> None:
        self._elf = elf
        self._path = path.resolve()
        self._roots = [*(Path(os.path.realpath(root)) for root in debug_roots), Path("/")]
        self._open_files = ExitStack()
        self._keep(elf)
        self.build_id = elf.build_id
        unwind = self._unwind = RankedTables(lambda: EhFrame(elf), lambda: ArmIndex(elf))
        # MiniDebugInfo lacks what is exported, so the best alias may be in either.
        leftovers = cache(lambda: dynamic_symbols(elf).joined(static_symbols(mini_debug_info(elf))))
        table = partial(
            SymbolTable, unwind_span_at=unwind.span_at, addresses_taken=partial(taken_by, elf)
        )
        self._tables = RankedTables(
            lambda: StubSections(elf),
            lambda: self._go,  # Its names have dots, which mean nothing to a C compiler.
            lambda: table(static_symbols(elf)),
            lambda: table(static_symbols(self._debug_file)),
            lambda: table(leftovers(), is_whole=False),
            lambda: table(ifunc_targets(elf, leftovers(), unwind.span_at)),
            lambda: NamelessCode(elf, unwind.span_at),
        )
        self._answers = IntervalMap[tuple[FunctionSymbol | None, int]]()
        self._piece_starts: dict[range, list[int]] = {}

    @classmethod
    def open(cls, path: Path, debug_roots: Sequence[Path] = ()) -> "Image | None":
        """None if path is unreadable or no ELF file. The file may be deleted afterwards."""
        elf = Elf.open(path)
        return cls(elf, path, debug_roots) if elf else None

    def address_of(self, file_offset: int) -> int | None:
        """Where the byte at an offset is loaded; mappings begin at the page before a segment."""
        bias = self._biases.at(file_offset)
        return None if bias is None else file_offset + bias

    @cached_property
    def _biases(self) -> IntervalMap[int]:
        exact = [(s.offset, s.offset + s.size, s.address - s.offset) for s in self._elf.loads[::-1]]
        return IntervalMap([(at - at % PAGE, at, bias) for at, _, bias in exact] + exact)

    def function_at(self, address: int) -> tuple[FunctionSymbol | None, int]:
        """The function, and the first address above where the answer may differ."""
        if answer := self._answers.at(address):
            return answer
        span = self._tables.span_at(address)
        function = span.function
        if function and function.name is None and function.entry > address:  # A cold part.
            function = self._tables.span_at(function.entry).function
        answer = function, span.end
        self._answers.put(span.start, span.end, answer)
        return answer

    def piece_at(self, address: int) -> int | None:
        """For code without bounds: the last place before it where a function surely starts."""
        part = next((each for each in self._elf.code if address in each), range(0))
        span = self._unwind.span_at(address)
        part = range(max(part.start, span.start), min(part.stop, span.end))
        if len(part) not in SPLIT_SIZES:
            return None
        if part not in self._piece_starts:
            code = self._elf.loaded(part.start, len(part))
            self._piece_starts[part] = piece_starts(self._elf.machine, code)
        return part.start + interval_at(self._piece_starts[part], address - part.start)[1]

    def code_before(self, address: int, size: int) -> bytes:
        with suppress(*DAMAGE):
            if len(code := self._elf.loaded(address - size, size)) == size:
                return code
        return b""

    def may_hold(self, address: int, code: bytes | bytearray) -> bool:
        """A split debug file knows only where the code is."""
        sections = [each for each in self._elf.sections if each.is_code]
        if sections and all(each.kind == SHT_NOBITS for each in sections):
            return any(address in each for each in self._elf.code)
        return self._elf.loaded(address, len(code)) == code

    @property
    def has_text_relocations(self) -> bool:
        return self._elf.has_text_relocations

    @property
    def has_sources(self) -> bool:
        return bool(self._dwarf_file or self._go)

    def sources(self, addresses: Sequence[int]) -> list[tuple[Source, ...]]:
        """For each address its function, then each call inlined there; () when unknown."""
        distinct, places = np.unique(np.asarray(addresses, np.uint64), return_inverse=True)
        found: list[tuple[Source, ...]] = [()] * len(distinct)
        plain: list[int] = distinct.tolist()
        if plain and (reader := self._dwarf_reader()):
            with suppress(*DAMAGE):
                for first, end, levels in reader.sources(distinct):
                    function, _ = self.function_at(plain[first])
                    found[first:end] = [named_after(function, levels)] * (end - first)
        if go := self._go:
            found = [levels or go.sources_at(at) for at, levels in zip(plain, found, strict=True)]
        return [found[place] for place in places.tolist()]

    @property
    def source_cache(self) -> Memos:
        """A place for what follows from `sources`. It keeps nothing once the file is rewritten."""
        with suppress(*DAMAGE):
            if (elf := self._dwarf_file) and elf.build_id and elf.identity and self._elf.read(0, 1):
                # A build id may be fixed, and outlasts `debugedit`. Hashing would take too long.
                shared = self._shared_file.identity if self._shared_file else ""
                return Memos(f"{SOURCE_CACHE}/{elf.build_id}-{elf.identity}-{shared}")
        return Memos(None)

    def variables(self) -> Iterator[VariableSymbol]:
        for elf in filter(None, (self._elf, self._debug_file)):
            with suppress(*DAMAGE):
                yield from variables_in(elf)

    def position_starts(self) -> list[int]:
        """Each address in all of the code at which the source position may change."""
        with suppress(*DAMAGE):
            if reader := self._dwarf_reader():
                return list(reader.position_starts())
        return []

    def units(self, addresses: Sequence[int]) -> list[CompiledUnit]:
        """Describe the compilation units that hold any of the addresses."""
        found: list[CompiledUnit] = []
        if reader := self._dwarf_reader():
            with suppress(*DAMAGE):
                found.extend(reader.units(np.asarray(addresses, np.uint64)))
        return found

    def close(self) -> None:
        self._open_files.close()

    def _dwarf_reader(self) -> "DwarfReader | None":
        if not self._dwarf_file:
            return None
        from emutrace.symbols.dwarf.reader import DwarfReader  # It is slow to import.

        return DwarfReader(self._dwarf_file, self._shared_file, self.source_cache)

    @cached_property
    def _shared_file(self) -> Elf | None:
        return self._dwarf_file and self._keep(shared_debug_file(self._dwarf_file, self._roots))

    @cached_property
    def _dwarf_file(self) -> Elf | None:
        elf = self._elf if self._elf.debug_section("info") else self._debug_file
        return elf if elf and elf.debug_section("info") else None

    @cached_property
    def _debug_file(self) -> Elf | None:
        return self._keep(split_debug_file(self._elf, self._path, self._roots))

    @cached_property
    def _go(self) -> GoTable | None:
        return go_table(self._elf)

    def _keep(self, elf: Elf | None) -> Elf | None:
        return self._open_files.enter_context(elf) if elf else None
