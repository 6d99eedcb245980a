"""Memory whose code may not be that of the file mapped there. Its bytes say whose it is: the
file's after all, if only patched; a copy of some other known code; or nobody's."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from emutrace.base.c import PAGE_MARGIN
from emutrace.base.intervals import PAGE
from emutrace.user.naming.code_index import CodeIndex
from emutrace.user.naming.held_files import HeldFile, Mapping
from emutrace.user.naming.mapped_modules import FilePart

NEARBY = 32  # The bytes on each side of a block that are compared too.
WORD = 4  # Code is compared in these, since unrelated instructions share many single bytes.
# In words that are not zero:
SMALLEST_COPY = 3
SMALLEST_PIECE = 32  # Of a longer function, or of a page that was copied whole.


PartAt = Callable[[HeldFile, int], FilePart]


class KnownCode(NamedTuple):
    part_at: PartAt
    copies: CodeIndex


class Match(NamedTuple):
    mapping: Mapping
    differing: int
    is_certain: bool = False  # Otherwise a JIT's own name for the code ranks higher.


class _CopiedRange(NamedTuple):
    low: int
    high: int
    match: Match
    is_whole_page: bool = False


class CodePage:
    """One version of a page, with a margin on each side. Masks have a bit for each of its bytes."""

    def __init__(self, address: int, data: bytes) -> None:
        self.address, self._start, self._data = address, address - PAGE_MARGIN, data
        self._end = self._start + len(data)
        self.rewrites = 0  # How often code that had run was changed.
        self._ran = self._translated = 0  # The latter: where blocks began in this very version.
        self._copies: tuple[_CopiedRange, ...] = ()
        self._unsearched = (1 << PAGE) - 1

    def change_to(self, data: bytes) -> int:
        """Give the mask of what changed, if any of that had run."""
        old, new = (np.frombuffer(each, np.uint8, PAGE, PAGE_MARGIN) for each in (self._data, data))
        changed = int.from_bytes(np.packbits(old != new, bitorder="little").tobytes(), "little")
        self._data, self._translated = data, 0
        self._unsearched |= changed
        if not changed & self._ran:
            return 0
        self._ran &= ~changed
        self.rewrites += 1
        return changed

    def was_written_again(self, address: int) -> bool:
        """QEMU translates a block anew after a write to its page, even one that changed nothing."""
        bit = 1 << address - self.address
        is_again = bool(self._translated & bit)
        self._translated = bit if is_again else self._translated | bit
        self.rewrites += is_again
        return is_again

    def match_for(self, block: range, home: Mapping | None, known: KnownCode) -> Match | None:
        """`home` is the file that was last mapped where the block now runs."""
        self._ran |= (1 << len(block)) - 1 << block.start - self.address
        matches = [self._match_in_page(block, home, known) if home else None]
        if not matches[0] or matches[0].differing:
            matches += (
                self._match_in_page(block, match.mapping, known) if is_whole_page else match
                for low, high, match, is_whole_page in self._all_copies(known)
                if low <= block.start < high
            )
        return min(filter(None, matches), key=lambda each: each.differing, default=None)

    def _match_in_page(self, block: range, mapping: Mapping, known: KnownCode) -> Match | None:
        """The page must be mostly the file's, and so must the block's part of its function."""
        low, high = block.start - NEARBY, min(block.stop + NEARBY, self._end)
        is_same = mapping.file.has(low - mapping.base, self._between(low, high))
        if not is_same:
            differing, counted = self._compare(self.address, self.address + PAGE, mapping, 1)
            if not counted or 2 * differing > counted:
                return None
        part, function = _function_around(block.start, mapping, known)
        if is_same or not part:
            return Match(mapping, 0, bool(function)) if part else None
        if function:
            low, high = max(low, function.start), min(high, max(function.stop, block.stop))
        differing, counted = self._compare(low, high, mapping)
        if function and (differing <= 1 or part.relocates_text):
            return Match(mapping, differing, not differing)
        return Match(mapping, differing) if 2 * differing <= counted else None

    def _all_copies(self, known: KnownCode) -> Iterator[_CopiedRange]:
        if self._unsearched.bit_count() > WORD or (self._unsearched and self._copies):
            low = self.address + (self._unsearched & -self._unsearched).bit_length() - 1
            high = self.address + self._unsearched.bit_length()
            kept = (each for each in self._copies if each.high <= low or each.low >= high)
            found = self._search(low - PAGE_MARGIN, high + PAGE_MARGIN, known)
            self._copies, self._unsearched = tuple(dict.fromkeys((*kept, *found))), 0
        return (
            each for each in self._copies if each.match.mapping.file.size
        )  # Else it was released.

    def _search(self, low: int, high: int, known: KnownCode) -> Iterator[_CopiedRange]:
        data, page = self._between(low, high), (self.address, self.address + PAGE)
        if len(data) - data.count(0) < SMALLEST_COPY * WORD:
            return
        for file, offset, hits in known.copies.candidates(data):
            mapping = Mapping(file, low - offset)
            if hits[-1] - hits[0] >= SMALLEST_PIECE * WORD:
                differing, counted = self._compare(*page, mapping)
                if counted >= SMALLEST_PIECE and 4 * differing <= counted:
                    yield _CopiedRange(*page, Match(mapping, differing), is_whole_page=True)
                    if not differing:
                        return
            end = 0
            for hit in (low + each for each in hits):
                if hit >= end and (function := _function_around(hit, mapping, known)[1]):
                    end = function.stop
                    yield from self._copy_of(function, mapping)

    def _copy_of(self, function: range, mapping: Mapping) -> Iterator[_CopiedRange]:
        """A copy may have had its references to other addresses adjusted."""
        seen = max(function.start, self._start), min(function.stop, self._end)
        differing, counted = self._compare(*seen, mapping)
        least = SMALLEST_COPY if range(*seen) == function else SMALLEST_PIECE
        if counted >= least and 4 * differing <= counted - SMALLEST_COPY:
            yield _CopiedRange(*seen, Match(mapping, differing))

    def _between(self, low: int, high: int) -> bytes:
        return self._data[low - self._start : high - self._start]

    def _compare(self, low: int, high: int, mapping: Mapping, unit: int = WORD) -> tuple[int, int]:
        """Give how many units differ, and of how many. Zeros on both sides prove nothing."""
        offset, size = low - mapping.base, high - low
        original = bytes(min(max(-offset, 0), size))
        original += mapping.file.read(offset + len(original), size - len(original))
        theirs, ours = (
            np.frombuffer(each.ljust(size + -size % unit, b"\0"), f"u{unit}")
            for each in (original, self._between(low, high))
        )
        return int(np.count_nonzero(theirs != ours)), int(np.count_nonzero(theirs | ours))


def _function_around(
    address: int, mapping: Mapping, known: KnownCode
) -> tuple[FilePart | None, range | None]:
    """Give the bounds that it has in memory."""
    offset = address - mapping.base
    if not 0 <= offset < mapping.file.size:
        return None, None
    part = known.part_at(mapping.file, offset)
    linked = part.module.address_of(offset - part.origin)
    function, end = part.module.function_at(linked)
    if function is None:
        return part, None
    return part, range(address - max(linked - function.entry, 0), address + end - linked)
