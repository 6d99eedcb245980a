"""Decodes the tables behind /proc/kallsyms out of a kernel's bytes.

Nothing points at them, so each is found from the one before. Their order has changed:

    up to 6.3   offsets, base, count, names, markers, [order by name], tokens, token index
    from 6.4    count, names, markers, tokens, token index, offsets, base, order by name
    from 7.0    the same without the base: each offset counts from its own address
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.symbols.kernel.memory import KernelMemory
from emutrace.symbols.kernel.symbols import Symbol
from emutrace.symbols.model import DAMAGE

# A character that occurs in any name is its own token, so the digits stand in a row.
DIGIT_TOKENS = re.compile(b"".join(b"%d\0" % digit for digit in range(10)))
TOKEN_COUNT = 256
MAX_TOKEN_BYTES = 1 << 14
NAMES_PER_MARKER = 256
MARKER_STEPS = range(2 * NAMES_PER_MARKER, 512 * NAMES_PER_MARKER)
MIN_MARKERS = 4
MAX_SYMBOLS = 1 << 21
MAX_GROWTH = 16  # Of all names, as their tokens are spelled out. It is about 2.
MAX_CANDIDATES = 64
ALIGNMENTS = (8, 4)
GLOBAL_TYPES = (b"T", b"D", b"R", b"B", b"A")


class TokenTable(NamedTuple):
    texts: list[bytes]
    start: int
    end: int  # Of their index.


class NameTable(NamedTuple):
    count_at: int
    texts: list[bytes]  # Each begins with the letter that nm would print.


def kallsyms_in(memory: KernelMemory) -> list[Symbol]:
    """In order of address; none if the tables are absent or damaged."""
    for digits in islice(DIGIT_TOKENS.finditer(memory.data), MAX_CANDIDATES):
        with suppress(*DAMAGE):
            tokens = _tokens_around(memory.data, digits.start())
            names = _names_before(memory.data, tokens)
            for addresses in _address_tables(memory, tokens, names):
                if _is_plausible(addresses, memory):
                    return [
                        Symbol(text[1:], address, text[:1] in GLOBAL_TYPES)
                        for text, address in zip(names.texts, addresses.tolist(), strict=True)
                    ]
    return []


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


def _tokens_around(data: bytes, zero_at: int) -> TokenTable:
    later = data[zero_at : zero_at + MAX_TOKEN_BYTES].split(b"\0")[: TOKEN_COUNT - ord("0")]
    end = zero_at + sum(len(text) + 1 for text in later)
    for alignment in ALIGNMENTS:
        index_at = _aligned(end, alignment)
        index = np.frombuffer(data, "<u2", TOKEN_COUNT, index_at).tolist()
        start = zero_at - index[ord("0")]
        texts = data[start:end].split(b"\0")[:-1]
        if index == list(accumulate((len(text) + 1 for text in texts[:-1]), initial=0)):
            return TokenTable(texts, start, index_at + 2 * TOKEN_COUNT)
    raise ValueError("digits, but no token table")


def _marker_tables(data: bytes, before: int) -> Iterator[tuple[int, list[int]]]:
    """Runs of numbers that rise from zero as the offset of every 256th name would."""
    first = max(0, before // 4 - 2 * MAX_SYMBOLS)
    numbers = np.frombuffer(data, "<u4", before // 4 - first, 4 * first).astype(np.int64)
    steps = np.diff(numbers, append=0)
    is_step = (steps >= MARKER_STEPS.start) & (steps < MARKER_STEPS.stop)
    starts = np.flatnonzero((numbers == 0) & is_step)
    breaks = np.flatnonzero(~is_step)
    ends = breaks[np.searchsorted(breaks, starts)] + 1
    long_runs = np.flatnonzero(ends - starts >= MIN_MARKERS)
    for run in long_runs[::-1][:MAX_CANDIDATES]:
        yield 4 * (first + int(starts[run])), numbers[starts[run] : ends[run]].tolist()


def _names_before(data: bytes, tokens: TokenTable) -> NameTable:
    for markers_at, markers in _marker_tables(data, tokens.start):
        # What follows the markers may pass for one more, so the last is not relied on.
        latest = markers_at - markers[-2]
        first = max(0, latest - 2 * MARKER_STEPS.stop) // 4
        counts = np.frombuffer(data, "<u4", max(0, latest // 4 - first), 4 * first)
        most = min(len(markers) * NAMES_PER_MARKER, MAX_SYMBOLS)
        fitting = np.flatnonzero((counts > most - 2 * NAMES_PER_MARKER) & (counts <= most))
        for index in fitting[::-1][:MAX_CANDIDATES].tolist():
            count_at = 4 * (first + index)
            for start in (count_at + alignment for alignment in ALIGNMENTS):
                with suppress(IndexError):
                    if _name_bounds(data, start, NAMES_PER_MARKER)[-1] == start + markers[1]:
                        bounds = _name_bounds(data, start, int(counts[index]))
                        if 0 <= markers_at - bounds[-1] < max(ALIGNMENTS):
                            return NameTable(count_at, _expanded(data, bounds, tokens))
    raise ValueError("tokens, but no names")


def _name_bounds(data: bytes, at: int, count: int) -> list[int]:
    """A name is a length, of two bytes if it is above 127, and so many tokens."""
    bounds = [at]
    for _ in range(count):
        length = data[at]
        at += 1 + length if length < 0x80 else 2 + (length & 0x7F | data[at + 1] << 7)
        bounds.append(at)
    return bounds


def _expanded(data: bytes, bounds: list[int], tokens: TokenTable) -> list[bytes]:
    """Expands all names at once, with each length turned into a separator."""
    separator, nothing = TOKEN_COUNT, TOKEN_COUNT + 1
    texts = [*tokens.texts, b"\0", b""]
    codes = np.frombuffer(data[bounds[0] : bounds[-1]], np.uint8).astype(np.uint16)
    starts = np.array(bounds[:-1]) - bounds[0]
    codes[starts[codes[starts] >= 0x80] + 1] = nothing
    codes[starts] = separator
    if np.array([len(text) for text in texts])[codes].sum() > MAX_GROWTH * len(codes):
        raise ValueError("names of absurd length")
    return b"".join([texts[code] for code in codes.tolist()]).split(b"\0")[1:]


def _address_tables(
    memory: KernelMemory, tokens: TokenTable, names: NameTable
) -> Iterator[NDArray[np.uint64]]:
    """The addresses, by every reading of the offsets that some kernel has used."""
    data, count = memory.data, len(names.texts)
    for alignment in ALIGNMENTS:
        size = _aligned(4 * count, alignment)
        after, before = _aligned(tokens.end, alignment), names.count_at - 8 - size
        for at in (after, before):
            if not 0 <= at <= len(data) - size - 8:
                continue
            offsets = np.frombuffer(data, "<i4", count, at).astype(np.int64)
            base = np.frombuffer(data, "<u8", 1, at + size)
            if int(base[0]) in memory.extent:
                if offsets[-1] < 0:  # x86 up to 6.14 keeps the others for per-CPU symbols.
                    relative = base + (-1 - offsets).view(np.uint64)
                    yield np.where(offsets < 0, relative, offsets.view(np.uint64))
                else:
                    yield base + offsets.view(np.uint64)
            yield np.uint64(memory.base) + (at + 4 * np.arange(count) + offsets).view(np.uint64)


def _is_plausible(addresses: NDArray[np.uint64], memory: KernelMemory) -> bool:
    """Sorted, and the first of them close to the start of the kernel."""
    inside = addresses[addresses >= np.uint64(memory.base)]
    return (
        bool(np.all(addresses[:-1] <= addresses[1:]))
        and len(inside) > len(addresses) // 2
        and int(inside[0]) - memory.base < 1 << 20
        and int(inside[len(inside) // 2]) in memory.extent
    )
