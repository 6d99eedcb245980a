"""Recognizes firmware's code in a page, wherever it was copied to and however it was fixed up.

Stretches of eight bytes that occur once in the file vote on how far it has moved. Then every byte
that differs needs a reason, so that a similar build is not taken for it.
"""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.base.intervals import ADDRESS_SPACE
from emutrace.symbols import elf as tags
from emutrace.symbols.elf import Elf, ProgramHeader, Section
from emutrace.symbols.symbol_rows import dynamic_symbols, static_symbols

WINDOW = 8
FEWEST_VOTES, MOST_CANDIDATES = 12, 4
EDGE = 32  # So many bytes next to a partial copy must look like something else.

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]


class MovedRange(NamedTuple):
    addresses: range  # In the guest.
    shift: int  # From the linker's addresses.


class Firmware:
    def __init__(self, path: Path, elf: Elf, is_booted: bool) -> None:
        """If QEMU itself loads the file, what lies at its addresses can't be another build."""
        self.path, self._elf, self._is_booted = path, elf, is_booted
        self._shifts: list[int] = []  # The latest at which whole pages were found.
        self._has_run = is_booted

    def holds(self, address: int, code: bytes, has_page: bool) -> bool:
        """Whether a block at the linker's address is this file's, whatever its page holds."""
        is_enough = self._is_booted or not has_page
        return is_enough and self._elf.loaded(address, len(code)) == code

    def base(self, address: int, shift: int) -> int | None:
        """Where the file would begin, going by the segment at an address of the guest."""
        linked = (address - shift) % ADDRESS_SPACE
        loads = (each for each in self._elf.loads if 0 <= linked - each.address < each.size)
        return next((address - (linked - each.address + each.offset) for each in loads), None)

    def copies_in(self, address: int, content: bytes) -> list[MovedRange]:
        page = np.frombuffer(content, np.uint8)
        for shift in (*self._shifts, 0):
            if self._is_whole(address, page, shift):
                return [MovedRange(range(address, address + len(page)), shift)]
        found: list[MovedRange] = []
        for shift, voters in self._votes(address, content):
            if self._is_whole(address, page, shift):
                self._shifts = [shift, *self._shifts][:MOST_CANDIDATES]
                return [MovedRange(range(address, address + len(page)), shift)]
            if self._has_run:  # Otherwise it may be another program with the same library.
                found += self._functions_copied(address, page, shift, voters)
        return found

    def _is_whole(self, address: int, page: Bytes, shift: int) -> bool:
        is_code, is_strange, differs = self._compare(address, page, shift)
        evidence = np.count_nonzero(page[is_code & ~differs])
        is_whole = bool(evidence > differs.sum() and not is_strange.any())
        self._has_run |= is_whole
        return is_whole

    def _functions_copied(
        self, address: int, page: Bytes, shift: int, voters: NDArray[np.intp]
    ) -> Iterator[MovedRange]:
        is_code, is_strange, _ = self._compare(address, page, shift)
        strange = np.flatnonzero(is_strange)
        first = int(strange[strange < voters[0]].max(initial=-1)) + 1
        end = int(strange[strange > voters[0]].min(initial=len(page)))
        edges = slice(max(first - EDGE, 0), first), slice(end, end + EDGE)
        if end < voters[-1] or any(4 * is_strange[e].sum() < is_code[e].sum() for e in edges):
            return
        for start, stop in self._functions_in((address - shift) % ADDRESS_SPACE, len(page)):
            if first <= start and stop <= end:
                yield MovedRange(range(address + start, address + stop), shift)

    def _compare(self, address: int, page: Bytes, shift: int) -> tuple[Mask, Mask, Mask]:
        """The bytes that the file has code for, that differ for no good reason, and that differ."""
        linked, size = (address - shift) % ADDRESS_SPACE, len(page)
        original = page.copy()
        is_code, may_change = np.zeros(size, bool), np.zeros(size, bool)
        for start, data, is_writable in self._code:
            first, end = max(start - linked, 0), min(start + len(data) - linked, size)
            if first < end:
                original[first:end] = data[linked + first - start : linked + end - start]
                is_code[first:end], may_change[first:end] = True, is_writable
        differs = original != page
        if not differs.any():
            return is_code, differs, differs
        may_change |= np.repeat(original.view("<u4") == 0, 4)  # A variable, among the code.
        for start, stop in self._functions_in(linked, size):
            may_change[start:stop] = False
        places = self._relocated[self._relocated - np.uint64(linked) < size] - np.uint64(linked)
        for place in places.tolist():
            may_change[place : place + self._elf.word] = True
        for width in (4, 8) if shift else ():
            change = _words(page.tobytes(), width) - _words(original.tobytes(), width)
            pointer, distance = (each % 256**width for each in (shift, -shift))
            is_fixed = (change != 0) & ((change == pointer) | (change == distance))
            for place in np.flatnonzero(is_fixed).tolist():
                may_change[place : place + width] = True
        return is_code, differs & ~may_change, differs

    def _votes(self, address: int, content: bytes) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """The likeliest shifts, each with the places in the page that speak for it."""
        (known, linked), words = self._unique_words, _words(content, WINDOW)
        if not len(known):
            return
        nearest = np.searchsorted(known, words).clip(max=len(known) - 1)
        places = np.flatnonzero(known[nearest] == words)
        shifts = places.astype(np.uint64) + np.uint64(address) - linked[nearest[places]]
        distinct, votes = np.unique(shifts, return_counts=True)
        for each in np.argsort(-votes)[:MOST_CANDIDATES].tolist():
            if votes[each] >= FEWEST_VOTES:
                yield int(distinct[each]), places[shifts == distinct[each]]

    def _functions_in(self, linked: int, size: int) -> Iterator[tuple[int, int]]:
        """As offsets, cut to fit."""
        starts, ends = self._functions
        is_inside = (starts < min(linked + size, ADDRESS_SPACE - 1)) & (ends > linked)
        for start, end in zip(starts[is_inside].tolist(), ends[is_inside].tolist(), strict=True):
            yield max(start - linked, 0), min(end - linked, size)

    @cached_property
    def _code(self) -> list[tuple[int, Bytes, bool]]:
        """Addresses, bytes, and whether they may be written."""
        elf = self._elf
        sections = [each for each in elf.sections if each.is_code and each.kind != tags.SHT_NOBITS]
        parts: list[tuple[Section | ProgramHeader, int]]
        parts = [(each, each.flags & tags.SHF_WRITE) for each in sections]
        parts = parts or [(each, each.flags & tags.PF_W) for each in elf.loads if each.is_code]
        return [
            (each.address, np.frombuffer(elf.read(each.offset, each.size), np.uint8), bool(writes))
            for each, writes in parts
        ]

    @cached_property
    def _unique_words(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        """Sorted, and their addresses."""
        words, addresses = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
        for start, data, _ in self._code:
            words.append(_words(data.tobytes(), WINDOW))
            addresses.append(np.uint64(start) + np.arange(len(words[-1]), dtype=np.uint64))
        known, firsts, counts = np.unique(np.concatenate(words), True, return_counts=True)
        return known[counts == 1], np.concatenate(addresses)[firsts[counts == 1]]

    @cached_property
    def _functions(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        rows = static_symbols(self._elf).joined(dynamic_symbols(self._elf)).rows
        rows = rows[rows["end"] > rows["start"]]
        return rows["start"], rows["end"]

    @cached_property
    def _relocated(self) -> NDArray[np.uint64]:
        """The words that the file asks to have fixed up."""
        elf, places = self._elf, [np.empty(0, np.uint64)]
        for each in elf.sections:
            if each.kind in (tags.SHT_REL, tags.SHT_RELA) and each.flags & tags.SHF_ALLOC:
                data = elf.contents(each)
                words = np.frombuffer(data, elf.order + elf.word_format, len(data) // elf.word)
                places.append(words[:: 2 + (each.kind == tags.SHT_RELA)].astype(np.uint64))
        return np.concatenate(places)


def _words(data: bytes, width: int) -> NDArray[np.uint64]:
    """The little-endian word at each byte."""
    return np.ndarray(max(len(data) - width + 1, 0), f"<u{width}", data, strides=1).copy()
