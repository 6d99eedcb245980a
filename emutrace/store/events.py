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


class _Column:
    def __init__(self, parameters: zstandard.ZstdCompressionParameters) -> None:
        self._compressor = zstandard.ZstdCompressor(compression_params=parameters)
        self._restart()

    def _restart(self) -> None:
        self._stream = self._compressor.compressobj()
        self._pieces: list[bytes] = []
        self.size = 0

    def add(self, data: NDArray[np.generic]) -> None:
        self._pieces.append(self._stream.compress(data.data))
        self.size += data.nbytes

    def finish(self) -> bytes:
        packed = chunks.part(b"".join([*self._pieces, self._stream.flush()]), self.size)
        self._restart()
        return packed


class EventEncoder:
    """Compresses batches as they come, while they are still in the cache."""

    def __init__(self, has_accesses: bool) -> None:
        extra = [_Column(ACCESS_PARAMETERS), _Column(ACCESS_PARAMETERS)] if has_accesses else []
        self._columns = [_Column(BLOCK_PARAMETERS), *extra]
        self._predictor = np.zeros(PREDICTOR_BYTES if has_accesses else 0, np.uint8)
        self._scratch = np.empty((3, 0), np.uint8)
        self.words = 0

    def add(self, words: Words) -> Words:
        """Give the events without their accesses. They last until the next call."""
        self.words += len(words)
        split = self._split(words)
        for column, data in zip(self._columns, split, strict=True):
            column.add(data)
        return split[0].view(np.uint32)

    def finish(self) -> bytes:
        """Give the chunk's payload, and start the next."""
        self._predictor.fill(0)
        self.words = 0
        return b"".join(column.finish() for column in self._columns)

    def _split(self, words: Words) -> Sequence[NDArray[np.generic]]:
        if len(self._columns) == 1:
            return [words]
        if self._scratch.shape[1] < 12 * len(words):
            self._scratch = np.empty((3, 12 * len(words)), np.uint8)
        out = Columns(*(row.ctypes.data for row in self._scratch))
        _split(self._predictor.ctypes.data, words.ctypes.data, len(words), out)
        sizes = (4 * out.event_words, out.surprise_bytes, out.address_bytes)
        return [row[:size] for row, size in zip(self._scratch, sizes, strict=True)]


def decode_events(parts: Sequence[memoryview]) -> Words:
    """Given only the first part, leave the accesses out."""
    events = np.frombuffer(parts[0], np.uint32, len(parts[0]) // 4)
    if len(parts) < 3:
        return events
    columns: list[NDArray[np.generic]] = [
        events,
        *(np.frombuffer(each, np.uint8) for each in parts[1:3]),
    ]
    words = np.empty(len(events) + ACCESS_WORDS * len(parts[2]), np.uint32)
    predictor = np.zeros(PREDICTOR_BYTES, np.uint8)
    given = Columns(*(each.ctypes.data for each in columns), *map(len, columns))
    return words[: _merge(predictor.ctypes.data, given, words.ctypes.data, len(words))]
