"""Function bounds from the unwind tables, which stripping leaves in place."""

from bisect import bisect_left
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emutrace.arch import symbol_quirks
from emutrace.base.intervals import interval_at
from emutrace.symbols.cursor import Cursor
from emutrace.symbols.elf import PT_GNU_EH_FRAME, Elf
from emutrace.symbols.model import DAMAGE, FunctionSymbol, Span

FIXED_POINTERS = {2: "H", 3: "I", 4: "Q", 10: "h", 11: "i", 12: "q"}  # By DW_EH_PE_* format.
ULEB, SLEB, PC_RELATIVE = 1, 9, 0x10
SEARCH_TABLE = b"\x03\x3b"  # A 32-bit count, then 32-bit offsets from the header.
DEFINES_FRAME = range(0x0C, 0x11)  # DW_CFA_def_cfa up to DW_CFA_expression.
CANNOT_UNWIND = 1


class Fde(NamedTuple):
    """An FDE."""

    start: int
    size: int
    cie: int
    rest: int  # The offset of its augmentation data, which its instructions follow.


class EhFrame:
    """Finds an FDE through the search table of .eh_frame_hdr, or else by listing them all."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._encodings: dict[int, int] = {}
        self._starts: list[int] = []
        self._offsets: list[int] = []
        section = elf.section(b".eh_frame")
        self._base, self._data = section.address if section else 0, elf.contents(section)
        with suppress(*DAMAGE):
            self._read_search_table()
        if not self._starts:
            self._list_records()

    def span_at(self, address: int) -> Span:
        row, start, limit = interval_at(self._starts, address)
        if row < 0:
            return Span(0, limit)
        entry = end = start
        with suppress(*DAMAGE):
            record = self._record(self._offsets[row])
            end += record.size
            entry = self._hot_part(record, self._offsets[row]) or start
        if address >= end:
            return Span(end, limit)
        return Span(start, min(end, limit), FunctionSymbol(None, entry))

    def _hot_part(self, record: Fde, offset: int) -> int | None:
        """If record describes a cold part, the entry of its function.

        Compilers write its record right after the function's, and linkers put its code before the
        function's. It begins with a frame already built, or the function branches to it.
        """
        if not (place := bisect_left(self._in_file_order, offset)):
            return None
        previous = self._record(self._in_file_order[place - 1])
        if previous.cie != record.cie or previous.start <= record.start:
            return None
        cursor = Cursor(self._data, self._elf.order, record.rest)
        cursor.take(cursor.uleb())
        if cursor.byte() in DEFINES_FRAME:
            return previous.start
        find = symbol_quirks(self._elf.machine).far_branches
        targets = (
            find(self._elf.loaded(previous.start, previous.size), previous.start) if find else ()
        )
        return (
            previous.start
            if any(0 <= each - record.start < record.size for each in targets)
            else None
        )

    @cached_property
    def _in_file_order(self) -> list[int]:
        return sorted(self._offsets)

    def _read_search_table(self) -> None:
        if (segment := self._elf.segment(PT_GNU_EH_FRAME)) is None:
            return
        header = Cursor(self._elf.read(segment.offset, segment.size), self._elf.order, at=4)
        frames = self._pointer(header, header.data[1], segment.address)
        if not self._data:
            self._base, self._data = frames, self._elf.loaded(frames)
        if header.data[2:4] == SEARCH_TABLE:
            pairs = np.frombuffer(header.take(8 * header.unsigned(4)), self._elf.order + "i4")
            table = pairs.astype(np.int64).reshape(-1, 2)
            table = table[np.argsort(table[:, 0], kind="stable")]
            self._offsets = (table[:, 1] + (segment.address - self._base)).tolist()
            self._starts = (table[:, 0].astype(np.uint64) + np.uint64(segment.address)).tolist()

    def _list_records(self) -> None:
        found = []
        cursor = Cursor(self._data, self._elf.order)
        with suppress(*DAMAGE):
            while True:
                offset, (end, _) = cursor.at, cursor.record()
                if end == cursor.at:
                    break
                if cursor.unsigned(4):  # Zero marks a CIE.
                    start, size, _, _ = self._record(offset)
                    if start and size:
                        found.append((start, offset))
                cursor.at = end
        found.sort()
        self._starts, self._offsets = [start for start, _ in found], [at for _, at in found]

    def _record(self, offset: int) -> Fde:
        cursor = Cursor(self._data, self._elf.order, offset)
        cursor.record()
        cie = cursor.at - cursor.unsigned(4)
        if cie not in self._encodings:
            self._encodings[cie] = self._address_encoding(cie)
        start = self._pointer(cursor, self._encodings[cie], self._base)
        size = self._pointer(cursor, self._encodings[cie] & 0xF, 0)
        return Fde(start, size, cie, cursor.at)

    def _address_encoding(self, cie: int) -> int:
        cursor = Cursor(self._data, self._elf.order, cie)
        cursor.record()
        cursor.take(5)  # Its id and version.
        augmentation = cursor.string()
        if augmentation.startswith(b"z"):
            for _ in range(4):  # Two alignments, the return register, the length of what follows.
                cursor.uleb()
            for letter in augmentation[1:8]:
                if letter == ord("R"):
                    return cursor.byte()
                if letter == ord("P"):
                    self._pointer(cursor, cursor.byte(), 0)
                elif letter == ord("L"):
                    cursor.byte()
        return 0

    def _pointer(self, cursor: Cursor, encoding: int, base: int) -> int:
        origin = base + cursor.at if encoding & 0x70 == PC_RELATIVE else 0
        form = encoding & 0xF
        if form in (ULEB, SLEB):
            value = cursor.uleb() if form == ULEB else cursor.sleb()
        else:
            (value,) = cursor.unpack(FIXED_POINTERS[form] if form else self._elf.word_format)
        return (origin + value) % (1 << 8 * self._elf.word)


class ArmIndex:
    """The .ARM.exidx table, in which each entry holds up to the next."""

    def __init__(self, elf: Elf) -> None:
        kind = symbol_quirks(elf.machine).unwind_index
        segment = elf.segment(kind) if kind else None
        data = elf.read(segment.offset, segment.size) if segment else b""
        table = np.frombuffer(data, elf.order + "i4", len(data) // 8 * 2).reshape(-1, 2)
        places = (segment.address & 0xFFFFFFFF if segment else 0) + 8 * np.arange(len(table))
        starts = (places + (table[:, 0] << 1 >> 1)) & 0xFFFFFFFE  # Offsets have 31 bits.
        order = np.argsort(starts, kind="stable")
        self._starts: list[int] = starts[order].tolist()
        # Linkers cover any stretch of code that has no tables with a single such entry.
        self._is_function: list[bool] = (table[order, 1] != CANNOT_UNWIND).tolist()
        # They also merge equal neighbours, unless those point to tables of their own.
        self._may_be_merged: list[bool] = (table[order, 1] < 0).tolist()

    def span_at(self, address: int) -> Span:
        row, start, end = interval_at(self._starts, address)
        if not 0 <= row < len(self._starts) - 1 or not self._is_function[row]:
            return Span(start, end)
        return Span(start, end, FunctionSymbol(None, start, loose=self._may_be_merged[row]))
