"""Feeds the engine's slices to a writer: all of them as they come, or those within a budget."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.program_events import Event, EventReader
from emutrace.analysis.syscall_log import SyscallBatch
from emutrace.engine.engine import Engine, EngineOptions
from emutrace.engine.layouts import END_OF_TIME, FrameFlag
from emutrace.engine.playback import Playback, Progress
from emutrace.export.budget import SliceBudget, Slices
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
    def write(self, track: Track, slices: Slices, syscalls: SyscallBatch) -> None:
        """Take more of one track's slices, in the order of their ends, and their syscalls."""

    def write_kernel_events(self, events: NDArray[Any]) -> None:
        """Take more of a machine's layouts.KERNEL_EVENT."""

    def write_program_events(self, events: Sequence[Event]) -> None:
        """Take all of them: by time, and a span before those inside it."""

    def finish(self) -> None: ...


@dataclass(frozen=True)
class Exported:
    slices: int  # Or what else `unit` says.
    left_out: int = 0  # To stay within the budget.
    shortest: int = 0  # All slices of at least this many instructions are there.
    folded: int = 0  # Slices that stand for frames too deep to show.
    unit: str = "slice"
    notes: tuple[str, ...] = ()  # What else the file lacks.


class Timeline:
    def __init__(
        self,
        writer: TimelineWriter,
        process_table: ProcessTable,
        max_slices: int | None,
        wall: WallClock | None = None,
    ) -> None:
        self._writer, self._wall = writer, wall
        self._budget = SliceBudget(max_slices) if max_slices else None
        self._tracks: dict[int, Track] = {}
        self._written = self._folded = self._event_count = 0
        self._event_reader = EventReader(process_table)
        self._events = deque[Event](maxlen=max_slices // EVENT_SHARE + 1 if max_slices else None)
        self._earliest = END_OF_TIME
        self._window = EngineOptions()

    def configure(self, options: EngineOptions) -> EngineOptions:
        """Ask the engine for what the timeline needs."""
        self._window = options
        options = options._replace(slices=True, syscalls=True, fold_depth=FOLD_DEPTH)
        if (options.start, options.end) != (0, END_OF_TIME):
            options = options._replace(clips_counts=True)
        return self._budget.configure(options) if self._budget else options

    def collect(self, engine: Engine) -> None:
        for row in engine.take("new_contexts").tolist():
            self._tracks[row[0]] = Track(*row)
        syscalls = SyscallBatch.take(engine)
        self._keep(self._event_reader.read(syscalls))
        if self._budget:
            self._budget.collect(engine, syscalls)
        else:
            engine.begin_open_slices()
            self._write(engine.take("slices"), syscalls)
            self._write_kernel_events(engine.take("kernel_events"))

    def finish(self, engine: Engine) -> Exported:
        """The engine must have finished."""
        self.collect(engine)
        if self._budget:
            self._write(*self._budget.finish(engine))
            self._write_kernel_events(self._budget.kernel_events())
        self._keep(self._event_reader.finish(min(engine.totals().time, self._window.end)))
        self._write_program_events()
        self._writer.finish()
        left_out = engine.totals().slices - self._written
        shortest = self._budget.shortest if self._budget else 0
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

    def _write_kernel_events(self, events: NDArray[Any]) -> None:
        if len(events):
            if self._wall:
                events["time"] = self._wall.nanoseconds(0, events["time"])
            self._writer.write_kernel_events(events)

    def _write(self, slices: Slices, syscalls: SyscallBatch) -> None:
        marks = slices["flags"] & (FrameFlag.UNFINISHED | FrameFlag.FOLDED).value
        self._written += len(marks) - int(np.count_nonzero(marks & FrameFlag.UNFINISHED.value))
        self._folded += int(np.count_nonzero(marks == FrameFlag.FOLDED.value))
        if self._earliest == END_OF_TIME:
            self._earliest = int(slices["start"].min(initial=END_OF_TIME))
        for group in _by_context(slices):
            track = self._tracks[int(group["context"][0])]
            if self._wall:
                self._wall.convert(track.tid, group)
            serials = group["serial"][np.flatnonzero(group["flags"] & FrameFlag.SYSCALL.value)]
            self._writer.write(track, group, syscalls.with_serials(serials))


def _by_context(slices: Slices) -> list[NDArray[Any]]:
    contexts = np.ascontiguousarray(slices["context"])
    if not len(slices) or contexts.min() == contexts.max():
        return [slices] if len(slices) else []
    order = np.argsort(contexts, kind="stable")
    return np.split(slices.take(order), np.flatnonzero(np.diff(contexts[order])) + 1)


def export_timeline(
    reader: RecordingReader,
    writer: TimelineWriter,
    window: EngineOptions,
    max_slices: int | None,
    clock: Clock,
    progress: Progress | None,
) -> Exported:
    wall = WallClock(reader, window) if clock == "wall" else None
    timeline = Timeline(writer, reader.process_table, max_slices, wall)
    playback = Playback(reader, timeline.configure(window))
    for _ in playback.steps(progress):
        timeline.collect(playback.engine)
    return timeline.finish(playback.engine)
