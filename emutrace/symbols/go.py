"""Names, lines and inlined calls from the table that Go's runtime keeps for its tracebacks."""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from emutrace.base.intervals import interval_at
from emutrace.base.text import from_guest
from emutrace.symbols.cursor import Cursor
from emutrace.symbols.elf import DT_RELA, DT_RELASZ, PF_W, Elf, c_string
from emutrace.symbols.model import DAMAGE, MAX_INLINE_DEPTH, FunctionSymbol, Source, Span
from emutrace.symbols.stubs import is_stub_name


class TableVersion(NamedTuple):
    func_size: int  # A function's fixed part, whose last byte counts its data.
    inlined_call: str  # The layout of the name and the caller's offset in an inlined call.
    func_data_word: int  # Which word of the module's descriptor has the base of those data.


FORMATS = {
    0xFFFFFFF0: TableVersion(40, "12xii", 38),  # Go 1.18 and 1.19
    0xFFFFFFF1: TableVersion(44, "4xii4x", 40),  # Since Go 1.20
}
TEXT_WORD = 22  # In the module's descriptor.
INLINE_INDEX_TABLE, INLINE_TREE_DATA = 2, 3
GO_SECTIONS = (b".gopclntab", b".data.rel.ro.gopclntab", b".go.buildinfo", b".note.go.buildid")
BUILD_INFO_MARK = b"\xff Go buildinf:"


class PcValues(NamedTuple):
    """A value for each offset into a function."""

    ends: list[int]
    values: list[int]

    def at(self, offset: int) -> int:
        index = bisect_right(self.ends, offset)
        return self.values[index] if index < len(self.values) else -1


def go_table(elf: Elf) -> "GoTable | None":
    """Other linkers merge the table's section into their own, so it is found by its header."""
    if elf.sections and not elf.section(*GO_SECTIONS):
        return None
    data = [(s.address, elf.read(s.offset, s.size)) for s in elf.loads if s.flags & PF_W]
    if not elf.sections and not any(BUILD_INFO_MARK in contents for _, contents in data):
        return None
    for address in _table_candidates(elf):
        with suppress(*DAMAGE):
            return GoTable(elf, address, _module_descriptor(elf, data, address))
    return None


def _table_candidates(elf: Elf) -> Iterator[int]:
    if section := elf.section(*GO_SECTIONS[:2]):
        yield section.address
    for load in elf.loads:
        data = elf.read(load.offset, load.size)
        for magic in FORMATS:
            for step in (1, 2, 4):
                header = struct.pack(elf.order + "I2xBB", magic, step, elf.word)
                if (found := data.find(header)) >= 0:
                    yield load.address + found


def _module_descriptor(elf: Elf, data: list[tuple[int, bytes]], table: int) -> list[int]:
    """The words of runtime.moduledata, which begins with pointers to the table and its names."""
    word = elf.order + elf.word_format
    names = table + Cursor(elf.loaded(table, 64), elf.order, 8 + 3 * elf.word).unsigned(elf.word)
    relocations = elf.loaded(elf.dynamic.get(DT_RELA, -1), elf.dynamic.get(DT_RELASZ, 0))
    places, _, addends = np.frombuffer(relocations, word).reshape(-1, 3).T
    for address, contents in data:
        skip = -address % elf.word
        words = np.frombuffer(contents[skip:], word, (len(contents) - skip) // elf.word).copy()
        # In a position-independent file, pointers may stand only in their relocations.
        index = (places.astype(np.int64) - (address + skip)) // elf.word
        inside = (index >= 0) & (index < len(words))
        words[index[inside]] = addends[inside]
        for start in np.flatnonzero((words[:-1] == table) & (words[1:] == names)):
            return list(words[start : start + 64].tolist())
    raise LookupError("nothing points at this table")


class GoTable:
    def __init__(self, elf: Elf, address: int, module: list[int]) -> None:
        self._elf, self._data = elf, elf.loaded(address)
        header = self._cursor(0)
        magic, self._step, _ = header.unpack("I2xBB")
        count, _, _, *tables = header.unpack(8 * elf.word_format)
        self._names, self._units, self._files, self._steps_base, self._functions = tables
        self._format = FORMATS[magic]
        self._text, self._func_data = module[TEXT_WORD], module[self._format.func_data_word]
        pairs = np.frombuffer(self._data, elf.order + "u4", 2 * count + 1, self._functions)
        if np.any(pairs[2::2] < pairs[:-1:2]):
            raise ValueError("functions out of order")
        self._starts: list[int] = [self._text + offset for offset in pairs[::2].tolist()]
        self._records: list[int] = pairs[1::2].tolist()
        self._steps = lru_cache(maxsize=64)(self._read_steps)
        self._text_at = lru_cache(maxsize=None)(lambda at: from_guest(c_string(self._data, at)))

    def span_at(self, address: int) -> Span:
        row, start, end = interval_at(self._starts, address)
        if 0 <= row < len(self._records):
            with suppress(*DAMAGE):
                record = self._functions + self._records[row]
                name = c_string(self._data, self._names + self._cursor(record + 4).unsigned(4))
                # C code that was linked between Go's functions is not theirs.
                lines = self._steps(self._cursor(record + 24).unsigned(4))
                code_end = min(start + lines.ends[-1], end) if lines.ends else end
                if address >= code_end:
                    return Span(code_end, end)
                function = FunctionSymbol(from_guest(name) or None, start, is_stub_name(name))
                return Span(start, code_end, function)
        return Span(start, end)

    def sources_at(self, address: int) -> tuple[Source, ...]:
        row, start, _ = interval_at(self._starts, address)
        with suppress(*DAMAGE):
            if row >= 0:
                return self._sources(self._records[row], address - start)
        return ()

    def _sources(self, record: int, offset: int) -> tuple[Source, ...]:
        cursor = self._cursor(self._functions + record)
        own_name, files, lines, table_count, unit = cursor.unpack("4xI12xIIII")
        cursor.at = self._functions + record + self._format.func_size - 1
        data_count = cursor.byte()
        tables, data = cursor.unpack(f"{table_count & 0xFF}I"), cursor.unpack(f"{data_count}i")
        has_tree = len(tables) > INLINE_INDEX_TABLE and len(data) > INLINE_TREE_DATA
        calls = self._steps(tables[INLINE_INDEX_TABLE] if has_tree else 0)
        layout = self._elf.order + self._format.inlined_call
        size = struct.calcsize(layout)

        levels: list[Source] = []
        while len(levels) < MAX_INLINE_DEPTH and (line := self._steps(lines).at(offset)) >= 0:
            slot = self._units + 4 * (unit + self._steps(files).at(offset))
            file = self._text_at(self._files + self._cursor(slot).unsigned(4))
            name, call = own_name, calls.at(offset)
            if call >= 0:
                place = self._func_data + data[INLINE_TREE_DATA] + call * size
                name, offset = struct.unpack(layout, self._elf.loaded(place, size))
            levels.append(Source(self._text_at(self._names + name) or None, file, line))
            if call < 0:
                break
        return tuple(reversed(levels))

    def _cursor(self, offset: int) -> Cursor:
        return Cursor(self._data, self._elf.order, offset)

    def _read_steps(self, offset: int) -> PcValues:
        """Decode pairs of a change in value, zigzag-coded, and the length for which it holds."""
        steps, cursor, end, value = PcValues([], []), self._cursor(self._steps_base + offset), 0, -1
        while offset and ((change := cursor.uleb()) or not steps.ends):
            value += ~(change >> 1) if change & 1 else change >> 1
            end += cursor.uleb() * self._step
            steps.ends.append(end)
            steps.values.append(value)
        return steps
