"""Feeds the engine's slices to a writer: all of them as they come, or those within a budget."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from emutrace.analysis.program_events import Event, EventReader
from emutrace.base.c import SliceFlag
from emutrace.engine.engine import END_OF_TIME, Engine, Rows, Window
from emutrace.engine.observers.kernel_events import KernelEvents
from emutrace.engine.observers.slices import Slices
from emutrace.engine.observers.syscalls import SyscallBatch
from emutrace.engine.playback import Playback, Progress
from emutrace.export.budget import SliceBudget
from emutrace.export.wall_clock import WallClock
from emutrace.format.processes import ProcessTable
from emutrace.format.reader import RecordingReader

DEFAULT_MAX_SLICES = 1_000_000
EVENT_SHARE = 4  # The program's own events may add one part in so many to a budget.
FOLD_DEPTH = 500  # Perfetto corrupts a track that is more than 512 deep.
FOLDED_NAME = "(deeper frames)"

Clock = Literal["instructions", "wall"]


class Track(NamedTuple):
    """One stack of frames: a thread's own, or a fibre's."""

    id: int
    process_image: int
    pid: int
    tid: int
    is_fibre: bool


class TimelineWriter(Protocol):
    def write(self, track: Track, slices: Rows, syscalls: SyscallBatch) -> None:
        """Take more of one track's slices, in the order of their ends, and their syscalls."""

    def write_kernel_events(self, events: Rows) -> None:
        """Take more of a machine's rows of struct kernel_event."""

    def write_program_events(self, events: Sequence[Event]) -> None:
        """Take all of them: by time, and a span before those inside it."""

    def finish(self) -> None: ...


@dataclass(frozen=True)
class Exported:
    """What an export holds, and what it left out."""

    slices: int  # Or what else `unit` says.
    left_out: int = 0  # To stay within the budget.
    shortest: int = 0  # All slices of at least this many instructions are there.
    folded: int = 0  # Slices that stand for frames too deep to show.
    unit: str = "slice"
    notes: tuple[str, ...] = ()  # What else the file lacks.


class Timeline:
    def __init__(
        self,
        engine: Engine,
        writer: TimelineWriter,
        process_table: ProcessTable,
        max_slices: int | None,
        wall: WallClock | None = None,
    ) -> None:
        self._engine, self._writer, self._wall = engine, writer, wall
        self._budget = SliceBudget(engine, max_slices, FOLD_DEPTH) if max_slices else None
        self._slices = self._budget or Slices(engine, True, FOLD_DEPTH)
        self._kernel_events = KernelEvents(engine)
        self._tracks: dict[int, Track] = {}
        self._written = self._folded = self._event_count = 0
        self._event_reader = EventReader(process_table)
        self._events = deque[Event](maxlen=max_slices // EVENT_SHARE + 1 if max_slices else None)
        self._earliest = END_OF_TIME

    def collect(self) -> None:
        for row in self._slices.take_tracks()[list(Track._fields)].tolist():
            self._tracks[row[0]] = Track(*row)
        syscalls, kernel_events = self._slices.take_syscalls(), self._kernel_events.take_rows()
        self._keep(self._event_reader.read(syscalls))
        if self._budget:
            self._budget.collect(syscalls, kernel_events)
        else:
            self._slices.begin_open(self._engine)
            self._write(self._slices.take_rows(), syscalls)
            self._write_kernel_events(kernel_events)

    def finish(self) -> Exported:
        """The engine must have finished."""
        self.collect()
        if self._budget:
            self._write(*self._budget.finish())
            self._write_kernel_events(self._budget.kernel_events())
        end = min(self._engine.totals().time, self._engine.window.end)
        self._keep(self._event_reader.finish(end))
        self._write_program_events()
        self._writer.finish()
        left_out, shortest = self._slices.state.count - self._written, self._slices.state.shortest
        lost = self._event_count - len(self._events)
        notes = (f"left out the first {lost:,} of the program's own events",) * bool(lost)
        return Exported(self._written, left_out, shortest, self._folded, notes=notes)

    def _keep(self, events: list[Event]) -> None:
        self._events += events
        self._event_count += len(events)

    def _write_program_events(self) -> None:
        # Of spans that began before the trace did, the one that ended last is outermost.
        events = [each.from_time(self._earliest) for each in reversed(self._events)]
        events.sort(key=lambda each: (each.time, -each.end))
        self._writer.write_program_events(
            self._wall.convert_events(events) if self._wall else events
        )

    def _write_kernel_events(self, events: Rows) -> None:
        if len(events):
            if self._wall:
                events["time"] = self._wall.nanoseconds(0, events["time"])
            self._writer.write_kernel_events(events)

    def _write(self, slices: Rows, syscalls: SyscallBatch) -> None:
        marks = slices["flags"] & (SliceFlag.UNFINISHED | SliceFlag.FOLDED).value
        self._written += len(marks) - int(np.count_nonzero(marks & SliceFlag.UNFINISHED.value))
        self._folded += int(np.count_nonzero(marks == SliceFlag.FOLDED.value))
        if self._earliest == END_OF_TIME:
            self._earliest = int(slices["start"].min(initial=END_OF_TIME))
        for group in _by_context(slices):
            track = self._tracks[int(group["context"][0])]
            if self._wall:
                self._wall.convert(track.tid, group)
            serials = group["serial"][np.flatnonzero(group["flags"] & SliceFlag.SYSCALL.value)]
            self._writer.write(track, group, syscalls.with_serials(serials))


def _by_context(slices: Rows) -> list[Rows]:
    contexts = np.ascontiguousarray(slices["context"])
    if not len(slices) or contexts.min() == contexts.max():
        return [slices] if len(slices) else []
    order = np.argsort(contexts, kind="stable")
    return np.split(slices.take(order), np.flatnonzero(np.diff(contexts[order])) + 1)


def export_timeline(
    reader: RecordingReader,
    writer: TimelineWriter,
    window: Window,
    max_slices: int | None,
    clock: Clock,
    progress: Progress | None,
) -> Exported:
    wall = WallClock(reader, window) if clock == "wall" else None
    playback = Playback(reader, window)
    timeline = Timeline(playback.engine, writer, reader.process_table, max_slices, wall)
    for _ in playback.batches(progress):
        timeline.collect()
    return timeline.finish()
