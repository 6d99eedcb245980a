"""The codec for events. Each chunk starts afresh, so it decodes without the others."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from ctypes import sizeof
from typing import NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray

from emutrace.base import c
from emutrace.format import chunks

Words = NDArray[np.uint32]

MOST_WORDS = 1 << 25  # In one chunk, with its accesses. No more is mapped than is used.
PIECE_WORDS = 1 << 17
BLOCK_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(1, window_log=22)
ACCESS_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(1)


class AccessFilter(NamedTuple):
    """Which accesses to decode: those that touch any of the ranges, or all if there is none."""

    ranges: Sequence[range] = ()
    stores_only: bool = False
    process_images: frozenset[int] | None = None  # Those of the others may be left out.


EVERYTHING = AccessFilter()


class DamagedEvents(Exception):
    """A chunk's events cannot be decoded."""


class _Column:
    """Bytes that C appends to."""

    def __init__(self, parameters: zstandard.ZstdCompressionParameters) -> None:
        self._compressor = zstandard.ZstdCompressor(compression_params=parameters)
        self._bytes = np.empty(0, np.uint8)
        self.size = 0

    def room_for(self, size: int) -> int:
        if self.size + size > len(self._bytes):
            old, self._bytes = self._bytes, np.empty(2 * (self.size + size), np.uint8)
            self._bytes[: self.size] = old[: self.size]
        return self._bytes.ctypes.data + self.size

    def take(self) -> bytes:
        size, self.size = self.size, 0
        return self._bytes[:size].tobytes()

    def compress(self, data: bytes) -> bytes:
        return chunks.part(self._compressor.compress(data), len(data))


class EventEncoder:
    def __init__(self, has_accesses: bool) -> None:
        self.take_inputs: Callable[[Words], Words] | None = None  # Gives what is left.
        self._events = _Column(BLOCK_PARAMETERS)
        columns = c.ACCESS_COLUMNS if has_accesses else 0
        self._accesses = [_Column(ACCESS_PARAMETERS) for _ in range(columns)]
        self._predictor = np.zeros(sizeof(c.Predictor) if has_accesses else 0, np.uint8)
        self._book = np.frombuffer(mmap.mmap(-1, sizeof(c.PhraseBook), mmap.MAP_PRIVATE), np.uint8)
        self._others = self._phrased = np.empty(0, np.uint32)
        self.words = 0

    def add(self, words: Words) -> Words:
        """Give the events in phrases, and without their accesses. They last until the next call."""
        self.words += len(words)
        if self._accesses and self.take_inputs:  # Accesses are predicted from the events as stored.
            words = self.take_inputs(words.copy())
        others = self._take_accesses(words) if self._accesses else words
        if len(self._phrased) < 2 * len(others):
            self._phrased = np.empty(4 * len(others), np.uint32)
        count = c.cut_phrases(self._book, others, len(others), self._phrased)
        if self.take_inputs and not self._accesses:
            count = len(self.take_inputs(self._phrased[:count]))
        room = self._events.room_for(6 * count)
        self._events.size += 2 * c.narrow_words(self._phrased, count, room)
        return self._phrased[:count]

    def finish(self) -> bytes:
        """Give the chunk's payload, and start the next."""
        return self.cut()()

    def cut(self) -> Callable[[], bytes]:
        """Start the next chunk. Another thread may ask for this one's payload, before the next
        cut."""
        self._predictor.fill(0)
        c.phrase_book_clear(self._book)
        self.words = 0
        taken = [(column, column.take()) for column in (self._events, *self._accesses)]
        return lambda: b"".join(column.compress(data) for column, data in taken)

    def _take_accesses(self, words: Words) -> Words:
        count, (surprises, *rest) = len(words), self._accesses
        if len(self._others) < count:
            self._others = np.empty(count, np.uint32)
        rooms = (surprises.room_for(12 * count), *(each.room_for(2 * count + 8) for each in rest))
        out = c.Columns(self._others.ctypes.data, rooms)
        c.split_accesses(self._predictor, words, count, out)
        for column, size in zip(self._accesses, out.sizes, strict=True):
            column.size += size
        return self._others[: out.event_words]


def _room(buffers: chunks.Buffers, name: str, count: int) -> Words:
    return np.frombuffer(buffers.get(name, 4 * count), np.uint32)


def _filled(words: Words, count: int) -> Words:
    if count < 0:
        raise DamagedEvents
    return words[:count]


def decode_phrases(part: memoryview, buffers: chunks.Buffers) -> Words:
    """Take a chunk's first part. The words are in `buffers`."""
    halves = np.frombuffer(part, np.uint8)
    phrased = _room(buffers, "phrased", len(halves) // 2)
    return _filled(phrased, c.widen_words(halves, len(phrased), phrased))


def spell_out(phrased: Words, buffers: chunks.Buffers, piece: int = PIECE_WORDS) -> Iterator[Words]:
    """Give a chunk's events with single blocks, in pieces. Each overwrites the last."""
    speller, words = np.zeros(sizeof(c.Speller), np.uint8), _room(buffers, "events", piece)
    while count := c.spell_phrases(speller, phrased, len(phrased), words, piece):
        yield _filled(words, count)


def decode_events(
    parts: Sequence[memoryview], buffers: chunks.Buffers, access_filter: AccessFilter = EVERYTHING
) -> Words:
    """Give a whole chunk, with any accesses that `parts` has. The words are in `buffers`."""
    pieces = spell_out(decode_phrases(parts[0], buffers), buffers, MOST_WORDS)
    events = next(pieces, np.empty(0, np.uint32))
    if next(pieces, None) is not None:
        raise DamagedEvents
    accesses = [np.frombuffer(each, np.uint8) for each in parts[1:]]
    if not accesses:
        return events
    if len(accesses) != c.ACCESS_COLUMNS:
        raise DamagedEvents
    if (count := len(events) + c.ACCESS_WORDS * len(accesses[1])) > MOST_WORDS:
        raise DamagedEvents
    words = _room(buffers, "merged", count)
    predictor = np.zeros(sizeof(c.Predictor), np.uint8)
    starts, sizes = zip(*((each.ctypes.data, len(each)) for each in accesses), strict=True)
    given = c.Columns(events.ctypes.data, starts, len(events), sizes)
    ranges = tuple((each.start, each.stop - each.start) for each in _few(access_filter.ranges))
    wanted = c.AccessFilter(access_filter.stores_only, len(ranges), ranges)
    return _filled(words, c.merge_accesses(predictor, given, wanted, words, count))


def _few(ranges: Sequence[range]) -> Sequence[range]:
    if len(ranges) <= c.MOST_RANGES:
        return ranges
    return [range(min(each.start for each in ranges), max(each.stop for each in ranges))]
