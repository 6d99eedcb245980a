"""Host time. It is known at each stamp, and spread evenly over the instructions in between."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.memory.counters import MemoryCounter
from emutrace.analysis.program_events import Event
from emutrace.engine.engine import END_OF_TIME, Rows, Window
from emutrace.engine.observers.wall_times import WallTimes
from emutrace.engine.playback import Playback
from emutrace.format.reader import RecordingReader

LOOK_AHEAD = 1 << 26  # Instructions in which a running thread is sure to make its next stamp.


class WallClock:
    def __init__(self, reader: RecordingReader, window: Window) -> None:
        start, end = max(window.start - LOOK_AHEAD, 0), min(window.end + LOOK_AHEAD, END_OF_TIME)
        stamps = Playback(reader, Window(start, end)).observe(WallTimes).take_rows()
        self._origin = int(reader.head["started_ns"])
        # A machine's tasks share the time axis closely, and its idle ones share an id.
        self._is_shared = reader.process_table.machine is not None
        if self._is_shared:
            stamps["tid"] = 0
            for column in ("time", "host_ns"):
                np.maximum.accumulate(stamps[column], out=stamps[column])
        self._stamps = stamps[np.argsort(stamps["tid"], kind="stable")]
        self._tids = self._stamps["tid"].copy()

    def convert(self, tid: int, slices: Rows) -> None:
        """Put the slices' starts and ends in nanoseconds since the run began."""
        for edge in ("start", "end"):
            slices[edge] = self.nanoseconds(tid, slices[edge])

    def convert_counters(self, counters: Iterable[MemoryCounter]) -> Iterator[MemoryCounter]:
        """A process goes by its first thread's stamps."""
        for each in counters:
            yield replace(each, times=self.nanoseconds(each.pid or 0, each.times))

    def convert_events(self, events: list[Event]) -> list[Event]:
        times = np.array([(each.time, each.end) for each in events], np.uint64)
        tids = np.array([each.tid for each in events])
        for tid in np.unique(tids).tolist():
            times[tids == tid] = self.nanoseconds(tid, times[tids == tid])
        pairs = zip(events, times.tolist(), strict=True)
        return [replace(each, time=time, end=end) for each, (time, end) in pairs]

    def nanoseconds(self, tid: int, times: NDArray[np.uint64]) -> NDArray[np.uint64]:
        tid = 0 if self._is_shared else tid
        own = self._stamps[slice(*np.searchsorted(self._tids, (tid, tid + 1)))]
        if not len(own):
            return times
        since_origin = own["host_ns"].astype(np.int64) - self._origin
        return np.asarray(np.interp(times, own["time"], since_origin), np.uint64)
