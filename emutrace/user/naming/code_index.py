"""Finds where in the mapped files some bytes may have been copied from."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.base.intervals import IntervalMap
from emutrace.symbols.elf import Elf
from emutrace.user.naming.held_files import HeldFile

SAMPLE = 16  # The bytes that make a key.
STRIDES = ((1 << 18, 4), (1 << 23, 16), (1 << 62, 128))  # Between samples, up to a size of code.
MOST_PLACES = 8  # What occurs more often is an idiom, and says nothing.
MOST_CANDIDATES = 64


class CodeIndex:
    """Places are numbered through all files, one after the other."""

    def __init__(self, files: Collection[HeldFile]) -> None:
        """It follows `files` as they change."""
        self._files = files
        self._clear()

    def _clear(self) -> None:
        self._indexed: set[HeldFile] = set()
        self._segments = IntervalMap[tuple[HeldFile, int]]()  # With what to add to get an offset.
        self._end = 0
        self._keys, self._places = np.empty(0, np.uint64), np.empty(0, np.int64)

    def _catch_up(self) -> None:
        if not self._indexed.issubset(self._files):
            self._clear()
        new = [each for each in self._files if each not in self._indexed]
        self._indexed.update(new)
        rows = [(self._keys, self._places), *(row for each in new for row in self._sample(each))]
        if len(rows) > 1:
            keys, places = (np.concatenate(column) for column in zip(*rows, strict=True))
            order = np.argsort(keys, kind="stable" if len(self._keys) else "quicksort")
            self._keys, self._places = keys[order], places[order]

    def candidates(self, data: bytes) -> Iterator[tuple[HeldFile, int, list[int]]]:
        """Give files, the offset at which `data` would start in each, and where in it they agree.
        The likeliest come first."""
        self._catch_up()
        keys = _keys_of(data, 1)
        firsts, lasts = (np.searchsorted(self._keys, keys, side) for side in ("left", "right"))
        hits: dict[tuple[HeldFile, int], list[int]] = {}
        for at in np.flatnonzero((lasts > firsts) & (lasts - firsts <= MOST_PLACES)).tolist():
            for place in self._places[firsts[at] : lasts[at]].tolist():
                if segment := self._segments.at(place):
                    file, shift = segment
                    hits.setdefault((file, place + shift - at), []).append(at)
        votes = Counter({start: len(places) for start, places in hits.items()})
        return ((*start, hits[start]) for start, _ in votes.most_common(MOST_CANDIDATES))

    def _sample(self, file: HeldFile) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        elf = Elf.read_by(file.read)
        for load in elf.loads if elf else ():
            if load.is_code:
                start = load.offset - load.offset % SAMPLE
                data = file.read(start, load.offset + load.size - start)
                stride = next(stride for size, stride in STRIDES if len(data) <= size)
                keys = _keys_of(data, stride)
                used = np.flatnonzero(keys)
                yield keys[used], self._end + stride * used
                self._segments.put(self._end, self._end + len(data), (file, start - self._end))
                self._end += len(data) + 1


def _keys_of(data: bytes, stride: int) -> NDArray[np.uint64]:
    count = (len(data) - SAMPLE) // stride + 1
    if count <= 0:
        return np.empty(0, np.uint64)
    first, second = (np.ndarray(count, "<u8", data, at, (stride,)) for at in (0, 8))
    return np.asarray(first * np.uint64(0x9E3779B97F4A7C15) + second)
