"""A kernel's bytes, laid out at the addresses that it was linked for."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.arch import KERNEL_HALF, kernel_quirks
from emutrace.arch.base import HUGE_PAGE
from emutrace.base.compression import MAX_SIZE
from emutrace.base.intervals import ADDRESS_SPACE
from emutrace.base.limits import ALLOWANCE
from emutrace.symbols.elf import SHF_ALLOC, SHT_NOBITS, Elf

Words = NDArray[np.uint64]
MIN_EVIDENCE = 8


class KernelMemory(NamedTuple):
    base: int
    data: bytes

    def read(self, address: int, size: int) -> bytes:
        at = address - self.base
        return self.data[at : at + size] if at >= 0 else b""

    @property
    def extent(self) -> range:
        return range(self.base, min(self.base + len(self.data), ADDRESS_SPACE - 1))


def flattened(elf: Elf) -> KernelMemory:
    """What `objcopy -O binary` gives, less x86's per-CPU data, which is linked at zero."""
    pieces = [
        (s.address, s.offset, s.size)
        for s in elf.sections
        if s.flags & SHF_ALLOC and s.kind != SHT_NOBITS
    ] or [(s.address, s.offset, s.size) for s in elf.loads]
    pieces = sorted(piece for piece in pieces if piece[0] and piece[2])
    pieces = [piece for piece in pieces if piece[0] >= KERNEL_HALF] or pieces
    base, data = pieces[0][0] if pieces else KERNEL_HALF, bytearray()
    file_size = 0  # As far as it was read. Gaps, and pieces that repeat, must stay in proportion.
    for address, offset, size in pieces:
        if len(data) <= address - base <= min(MAX_SIZE - size, file_size + ALLOWANCE):
            data += bytes(address - base - len(data))
            data += (piece := elf.read(offset, size))
            file_size = max(file_size, offset + len(piece) if piece else 0)
    return KernelMemory(base, bytes(data))


def linked(data: bytes, machine: int, base: int | None = None) -> KernelMemory:
    """Fills in the pointers that a relocatable kernel leaves blank, and finds a missing base."""
    words = np.frombuffer(data, "<u8", len(data) // 8)
    places, values = _relocations(words, machine)
    if base is None:
        base = _base_from_relocations(words, places, values) or _base_from_lists(words)
        base = base or kernel_quirks(machine).usual_base
    if not len(places):
        return KernelMemory(base, data)
    slots = (places - np.uint64(base)) // np.uint64(8)
    inside, words = slots < len(words), words.copy()
    words[slots[inside]] = values[inside]
    return KernelMemory(base, words.tobytes() + data[8 * len(words) :])


def _relocations(words: Words, machine: int) -> tuple[Words, Words]:
    """The places and values of aligned pointers, from rows of place, type and value."""
    if (kind := kernel_quirks(machine).relative_relocation) is None:
        return words[:0], words[:0]
    rows = np.flatnonzero(words[1:-1] == kind)
    rows = rows[(words[rows] >= np.uint64(KERNEL_HALF)) & (words[rows] % np.uint64(8) == 0)]
    # Other data looks like a row now and then, but never like a long table of them.
    tables = np.split(rows, np.flatnonzero(np.diff(rows) > 3 * 256) + 1)
    rows = max(tables, key=len)
    rows = rows if len(rows) > 1024 else rows[:0]
    if len(rows):
        rows = rows[(rows - rows[len(rows) // 2]) % 3 == 0]
    return words[rows], words[rows + 2]


def _base_from_relocations(words: Words, places: Words, values: Words) -> int | None:
    """Only with the right base is every place blank, or filled in already."""
    if not len(places):
        return None
    middle = int(places[len(places) // 2])

    def fit(base: int) -> int:
        slots = (places - np.uint64(base)) // np.uint64(8)
        inside = slots < len(words)
        found = words[slots[inside]]
        return int(np.count_nonzero((found == 0) | (found == values[inside])))

    highest = middle - middle % HUGE_PAGE
    base = max(range(highest, highest - words.nbytes - 1, -HUGE_PAGE), key=fit)
    return base if fit(base) > 0.99 * len(places) else None


def _base_from_lists(words: Words) -> int | None:
    """An empty list's head holds its own address twice."""
    heads = np.flatnonzero((words[:-1] == words[1:]) & (words[1:] >= np.uint64(KERNEL_HALF)))
    bases = words[heads] - heads.astype(np.uint64) * np.uint64(8)
    bases, votes = np.unique(bases[bases % np.uint64(4096) == 0], return_counts=True)
    return int(bases[votes.argmax()]) if votes.max(initial=0) >= MIN_EVIDENCE else None
