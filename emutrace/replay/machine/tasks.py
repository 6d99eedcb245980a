"""Who ran when in a recorded machine, and which files each program had loaded."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from emutrace.base.c import NOTE_PLACEMENT, TrapKind
from emutrace.engine.engine import Rows
from emutrace.engine.observers.memory_notes import MemoryNotes
from emutrace.engine.observers.task_spans import TaskSpans
from emutrace.engine.playback import Playback
from emutrace.format.reader import RecordingReader
from emutrace.replay.gdb.hits import Times

SPANS_AT_ONCE = 1 << 10


class Running(NamedTuple):
    """The fields of struct task_span."""

    time: int
    process_image: int
    tid: int
    cpu: int
    traps: int
    in_user: bool
    trap: int


class Tasks:
    def __init__(self, reader: RecordingReader, end: int) -> None:
        playback = Playback(reader)
        notes, observer = MemoryNotes(playback.engine, True), TaskSpans(playback.engine)
        # By process image, in the order in which they first ran.
        self.placements: dict[int, dict[int, None]] = defaultdict(dict)
        for _ in playback.batches():
            rows = notes.take_rows()
            for image, placement in rows[rows["kind"] == NOTE_PLACEMENT][
                ["process_image", "first"]
            ].tolist():
                self.placements[image][placement] = None
        spans, samples = observer.take()
        self._spans, self.end = spans[spans["time"] < end], end
        self._starts = self._spans["time"].astype(np.int64)
        self._ends = np.append(self._starts[1:], end)
        self._sampled = samples["time"].astype(np.int64)
        self._drifts = samples["icount"].astype(np.int64) - self._sampled

    @property
    def has_icounts(self) -> bool:
        return bool(len(self._sampled))

    def icount_at(self, time: int) -> int:
        """How many instructions QEMU had counted before this one."""
        return time + int(
            self._drifts[max(int(np.searchsorted(self._sampled, time, "right")) - 1, 0)]
        )

    def at(self, time: int) -> Running:
        return Running(*self._spans[self._index(time)].tolist())

    def of_times(self, times: Times) -> Rows:
        return np.asarray(self._spans[np.searchsorted(self._starts, times, "right") - 1])

    def is_fault(self, time: int) -> bool:
        """Whether the instruction raised an exception."""
        return time + 1 < self.end and self.begins_trap(time + 1) == TrapKind.EXCEPTION

    def begins_trap(self, time: int) -> int | None:
        """Give the kind of trap whose first instruction this is."""
        task = self.at(time)
        return task.trap - 1 if task.trap and task.time == time else None

    def nearest(self, like: Running, time: int, is_forward: bool) -> int | None:
        """Give the nearest time, from `time` on, at which a task ran in no deeper trap."""
        if not 0 <= time < self.end:
            return None
        index, size = self._index(time), SPANS_AT_ONCE
        while True:
            low, high = (
                (index, index + size) if is_forward else (max(index + 1 - size, 0), index + 1)
            )
            spans = self._spans[low:high]
            is_own = (spans["process_image"] == like.process_image) & (spans["tid"] == like.tid)
            is_outer = spans["in_user"] != 0
            if not like.in_user:
                is_outer |= spans["traps"] <= like.traps
            if len(found := low + np.flatnonzero(is_own & is_outer)):
                nearest = (
                    max(self._starts[found[0]], time)
                    if is_forward
                    else min(self._ends[found[-1]] - 1, time)
                )
                return int(nearest)
            if len(spans) < size:
                return None
            size *= 16

    def last_of(self, process_image: int, time: int) -> int | None:
        """Give the last time, up to `time`, at which a process ran in user mode."""
        spans = self._spans[: self._index(time) + 1]
        own = np.flatnonzero((spans["process_image"] == process_image) & (spans["in_user"] != 0))
        return min(int(self._ends[own[-1]]) - 1, time) if len(own) else None

    def lifetimes(self, process_image: int) -> dict[int, range]:
        """Give the times from each thread's first instruction in user mode to its last."""
        spans = self._spans
        own = np.flatnonzero((spans["process_image"] == process_image) & (spans["in_user"] != 0))
        tids = spans["tid"][own].tolist()
        firsts = dict(zip(tids[::-1], self._starts[own][::-1].tolist(), strict=True))
        ends = dict(zip(tids, self._ends[own].tolist(), strict=True))
        return {tid: range(firsts[tid], end) for tid, end in ends.items()}

    def _index(self, time: int) -> int:
        return max(int(np.searchsorted(self._starts, time, "right")) - 1, 0)
