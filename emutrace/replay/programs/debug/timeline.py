"""Where one process image can stand, and what it meets on its way. No QEMU runs for this."""

from collections.abc import Collection, Iterator
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from emutrace.base import c
from emutrace.base.c import StepEnding
from emutrace.base.errors import EmutraceError
from emutrace.replay.programs.chunks import StepChunk, StepChunks
from emutrace.replay.programs.execution import Place

KEPT_STRETCHES = 4

Numbers = NDArray[np.int64]


class Stretch:
    """A process image's share of one chunk. Its moments are numbered in their order.

    A moment is just before an instruction, or just before a signal is delivered.
    """

    def __init__(self, number: int, chunk: StepChunk, image: int, death: tuple[int, int]) -> None:
        """`death` is the thread that took a fatal signal and that signal, or zeros."""
        self.number, self._chunk = number, chunk
        steps = np.flatnonzero(chunk.images == image)
        rows = chunk.rows[steps]
        signals, tids = rows["signal"].astype(np.int64), rows["tid"].astype(np.int64)
        if death[1]:
            is_end = rows["ending"] == StepEnding.ENDS_PROCESS
            tids[is_end], signals[is_end] = death
        counts = (rows["instructions"] - rows["unrun"]).astype(np.int64)
        kept = np.flatnonzero((rows["instructions"] > 0) | (signals > 0))
        steps, rows, signals, tids = steps[kept], rows[kept], signals[kept], tids[kept]
        # QEMU also leaves an instruction only to start it again, which no debugger should see.
        self.faults = (rows["unrun"] > 0) & (np.append(signals[1:], 1) > 0)
        self.steps, self.signals, self.tids = steps, signals, tids
        self.times = rows["time"].astype(np.int64)
        self._instructions = counts[kept] + self.faults
        self.starts = np.append(0, np.cumsum(np.where(signals > 0, 1, self._instructions)))
        self._verdicts: tuple[frozenset[int], NDArray[np.uint8]] | None = None

    def __len__(self) -> int:
        return int(self.starts[-1])

    def row_of(self, moment: int) -> int:
        return int(np.searchsorted(self.starts, moment, "right")) - 1

    def place_of(self, moment: int) -> Place:
        row = self.row_of(moment)
        return Place(self.number, int(self.steps[row]), moment - int(self.starts[row]))

    def moment_of(self, place: Place) -> int:
        """Give the first that is not before a place."""
        if place.chunk != self.number:
            return 0 if place.chunk < self.number else len(self)
        row = int(np.searchsorted(self.steps, place.step))
        if row == len(self.steps) or self.steps[row] != place.step:
            return int(self.starts[row])
        return min(int(self.starts[row]) + place.instruction, int(self.starts[row + 1]))

    def moments_at(self, times: Numbers) -> Numbers:
        """Give the first instruction at or after each time."""
        ends = np.maximum.accumulate(np.where(self.signals > 0, 0, self.times + self._instructions))
        rows = np.searchsorted(ends, times, "right")
        offsets = np.maximum(times - np.append(self.times, 1 << 62)[rows], 0)
        return np.asarray(self.starts[rows] + offsets)

    def tids_at(self, moments: Numbers) -> Numbers:
        return self.tids[np.searchsorted(self.starts[:-1], moments, "right") - 1]

    def of_thread(self, span: range, tid: int | None, is_forward: bool) -> int | None:
        """Give its nearest moment in a span. Going back, only instructions count."""
        rows = self._rows(span, tid)
        rows = rows[(self._instructions[rows] > 0) | (is_forward & (self.signals[rows] > 0))]
        if not len(rows):
            return None
        if is_forward:
            return max(int(self.starts[rows[0]]), span.start)
        return min(int(self.starts[rows[-1] + 1]), span.stop) - 1

    def signal_in(self, span: range, tid: int | None, passed: Collection[int]) -> int | None:
        rows = self._rows(span, tid)
        rows = rows[~np.isin(self.signals[rows], [0, *passed])]
        return int(self.starts[rows[0]]) if len(rows) else None

    def reaching(
        self, span: range, tid: int | None, addresses: frozenset[int], is_forward: bool
    ) -> int | None:
        """Give the nearest moment before an instruction at one of these."""
        rows = self._rows(span, tid)
        if not (addresses and len(rows)):
            return None
        if not self._verdicts or self._verdicts[0] != addresses:
            self._verdicts = addresses, np.zeros(len(self._chunk.tables.phrases), np.uint8)
        wanted, starts = np.array(list(addresses), np.uint64), self.starts[rows]
        verdicts = self._verdicts[1].ctypes.data
        search = c.AddressSearch(wanted.ctypes.data, len(wanted), verdicts, not is_forward)
        first = np.maximum(span.start - starts, 0)
        end = np.minimum(span.stop - starts, self._instructions[rows])
        if not c.find_address(search, self._chunk.source, self.steps[rows], first, end, len(rows)):
            return None
        return self.moment_of(Place(self.number, search.step, search.instruction))

    def _rows(self, span: range, tid: int | None) -> Numbers:
        rows = np.arange(self.row_of(span.start), self.row_of(span.stop - 1) + 1 if span else 0)
        return rows[is_among(self.tids[rows], tid)]


class ImageTimeline:
    def __init__(self, chunks: StepChunks, image: int, death: tuple[int, int] = (0, 0)) -> None:
        self._chunks, self.image = chunks, image
        self.stretch = lru_cache(KEPT_STRETCHES)(lambda n: Stretch(n, chunks[n], image, death))
        ran = next(filter(None, map(self.stretch, range(len(chunks)))), None)
        if not ran:
            raise EmutraceError("the recording has no instruction of that process: record it again")
        self.first = ran.place_of(0)
        self.first_time = self.time_of(self.first)

    @cached_property
    def last(self) -> Place:
        ran = next(filter(None, map(self.stretch, reversed(range(len(self._chunks))))))
        return ran.place_of(len(ran) - 1)

    @cached_property
    def last_time(self) -> int:
        return self.time_of(self.last)

    def between(
        self, start: Place, end: Place, is_forward: bool
    ) -> Iterator[tuple[Stretch, range]]:
        """Give the moments from one place up to another, the nearest stretch first."""
        for number in range(start.chunk, end.chunk + 1)[:: 1 if is_forward else -1]:
            stretch = self.stretch(number)
            if span := range(stretch.moment_of(start), stretch.moment_of(end)):
                yield stretch, span

    def beside(self, place: Place, tid: int | None, is_forward: bool) -> Place | None:
        """Give a thread's next moment, or its last instruction."""
        ends = (after(place), after(self.last)) if is_forward else (self.first, place)
        for stretch, span in self.between(*ends, is_forward):
            if (found := stretch.of_thread(span, tid, is_forward)) is not None:
                return stretch.place_of(found)
        return None

    def place_in(self, stretch: Stretch, moment: int) -> Place:
        """One past its end stands for the next moment, if there is any."""
        place = stretch.place_of(min(moment, len(stretch) - 1))
        return place if moment < len(stretch) else self.beside(place, None, True) or place

    def at(self, time: int) -> Place | None:
        """Give the first instruction at or after a time."""
        first = max(self._chunks.first_with(time), self.first.chunk)
        for stretch, _ in self.between(Place(first), after(self.last), True):
            if (moment := int(stretch.moments_at(np.array([time]))[0])) < len(stretch):
                return stretch.place_of(moment)
        return None

    def time_of(self, place: Place) -> int:
        """A fault's is that of its instruction."""
        stretch, row = self._row_at(place)
        return int(stretch.times[row]) + place.instruction - self.is_fault(place)

    def tid_of(self, place: Place) -> int:
        stretch, row = self._row_at(place)
        return int(stretch.tids[row])

    def signal_of(self, place: Place) -> int:
        stretch, row = self._row_at(place)
        return int(stretch.signals[row])

    def is_fault(self, place: Place) -> bool:
        """Whether a signal comes here for an instruction that did not finish."""
        stretch, row = self._row_at(place)
        return bool(row and stretch.signals[row] and stretch.faults[row - 1])

    def _row_at(self, place: Place) -> tuple[Stretch, int]:
        stretch = self.stretch(place.chunk)
        return stretch, int(np.searchsorted(stretch.steps, place.step))


def is_among(tids: Numbers, tid: int | None) -> NDArray[np.bool_]:
    """None stands for all threads, and a negative id for all but that one."""
    return np.full(len(tids), True) if tid is None else (tids == abs(tid)) == (tid > 0)


def after(place: Place) -> Place:
    """It only serves as the end of a span."""
    return Place(place.chunk, place.step, place.instruction + 1)
