"""The codec for events. Each chunk starts afresh, so it decodes without the others."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_size_t, c_void_p

import numpy as np
import zstandard
from numpy.typing import NDArray

from emutrace import native
from emutrace.store import chunks

Words = NDArray[np.uint32]

ACCESS_WORDS = 3
# Programs repeat long runs of blocks, far apart; short matches only get in the way.
BLOCK_PARAMETERS = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, window_log=22, hash_log=16, min_match=7
)
ACCESS_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(1)


class Columns(ctypes.Structure):
    _fields_ = [
        *((name, c_void_p) for name in ("events", "surprises", "addresses")),
        *((name, c_size_t) for name in ("event_words", "surprise_bytes", "address_bytes")),
    ]


PREDICTOR_BYTES = native.function("predictor_size", c_size_t)()
_split = native.function("split_accesses", None, c_void_p, c_void_p, c_size_t, POINTER(Columns))
_merge = native.function("merge_accesses", c_size_t, c_void_p, POINTER(Columns), c_void_p, c_size_t)
_narrow = native.function("narrow_words", c_size_t, c_void_p, c_size_t, c_void_p)
_widen = native.function("widen_words", c_size_t, c_void_p, c_size_t, c_void_p)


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

    def finish(self) -> bytes:
        size, self.size = self.size, 0
        return chunks.part(self._compressor.compress(self._bytes[:size].data), size)


class EventEncoder:
    def __init__(self, has_accesses: bool) -> None:
        self._events = _Column(BLOCK_PARAMETERS)
        self._accesses = [_Column(ACCESS_PARAMETERS) for _ in range(2 * has_accesses)]
        self._predictor = np.zeros(PREDICTOR_BYTES if has_accesses else 0, np.uint8)
        self._others = np.empty(0, np.uint32)
        self.words = 0

    def add(self, words: Words) -> Words:
        """Give the events without their accesses. They last until the next call."""
        self.words += len(words)
        others = self._take_accesses(words) if self._accesses else words
        room = self._events.room_for(6 * len(others))
        self._events.size += 2 * _narrow(others.ctypes.data, len(others), room)
        return others

    def finish(self) -> bytes:
        """Give the chunk's payload, and start the next."""
        self._predictor.fill(0)
        self.words = 0
        return b"".join(column.finish() for column in (self._events, *self._accesses))

    def _take_accesses(self, words: Words) -> Words:
        count, (surprises, addresses) = len(words), self._accesses
        if len(self._others) < count:
            self._others = np.empty(count, np.uint32)
        rooms = (surprises.room_for(12 * count), addresses.room_for(4 * count))
        out = Columns(self._others.ctypes.data, *rooms)
        _split(self._predictor.ctypes.data, words.ctypes.data, count, out)
        surprises.size += out.surprise_bytes
        addresses.size += out.address_bytes
        return self._others[: out.event_words]


def decode_events(parts: Sequence[memoryview], buffers: chunks.Buffers) -> Words:
    """Given only the first part, leave the accesses out. The words are in `buffers`."""

    def room(name: str, count: int) -> Words:
        return np.frombuffer(buffers.get(name, 4 * count), np.uint32)

    halves, *accesses = (np.frombuffer(each, np.uint8) for each in parts)
    events = room("events", len(halves) // 2)
    events = events[: _widen(halves.ctypes.data, len(events), events.ctypes.data)]
    if len(accesses) != 2:
        return events
    words = room("merged", len(events) + ACCESS_WORDS * len(accesses[1]))
    predictor = np.zeros(PREDICTOR_BYTES, np.uint8)
    columns: list[NDArray[np.generic]] = [events, *accesses]
    given = Columns(*(each.ctypes.data for each in columns), *(len(each) for each in columns))
    return words[: _merge(predictor.ctypes.data, given, words.ctypes.data, len(words))]
