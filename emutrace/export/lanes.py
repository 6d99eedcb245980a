"""A timeline in the terms that most viewers share: lanes, on which named slices begin and end."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace import arch, syscalls
from emutrace.analysis.program_events import Event, Value
from emutrace.analysis.syscall_log import decoded
from emutrace.base import c
from emutrace.base.c import STAND_INS, SliceFlag
from emutrace.base.errors import BadRecording
from emutrace.base.text import printable, signal_name
from emutrace.engine.engine import Rows
from emutrace.engine.observers.syscalls import SyscallBatch
from emutrace.export.job import Job
from emutrace.export.span_edges import Edge, nested_edges, track_name
from emutrace.export.timeline import FOLDED_NAME, Track
from emutrace.format.code import STAND_IN_NAMES

MADE_UP_IDS = 1 << 23  # Linux's pids end at half of this.
IDLE_PID = MADE_UP_IDS  # Viewers take pid 0 for none.
NAMING_FLAGS = SliceFlag.SYSCALL | SliceFlag.FOLDED | SliceFlag.GUESSED | SliceFlag.SIGNAL

Args = Mapping[str, Value]


class Label(NamedTuple):
    name: str  # Printable, like all text that is given out here.
    category: str
    module: str = ""


@dataclass(eq=False)
class Lane:
    """A thread. Fibres, idle tasks and a program's own events pose as further ones."""

    pid: int
    tid: int
    name: str
    time: int = 0  # Of its latest edge.
    depth: int = 0  # After it.


@dataclass(frozen=True)
class Edges:
    """Begins and ends, in order."""

    times: NDArray[np.uint64]
    ends: NDArray[np.bool_]
    labels: NDArray[np.int64]  # Indexes of `LaneWriter.labels`.
    args: Mapping[int, Args]  # By index. A syscall that was begun early has them at its end.

    def rows(self) -> Iterator[tuple[int, bool, int]]:
        return zip(self.times.tolist(), self.ends.tolist(), self.labels.tolist(), strict=True)


class LaneWriter(ABC):
    """A TimelineWriter, which leaves only the spelling to each format."""

    def __init__(self, job: Job) -> None:
        self.job, self._code, self._process_table = job, job.reader.code, job.reader.process_table
        self.labels: list[Label] = []
        self.lanes: dict[tuple[object, ...], Lane] = {}
        self.processes: dict[int, str] = {}
        self._label_ids: dict[Label, int] = {}
        self._ids_by_key: dict[tuple[str, int], int] = {}

    @abstractmethod
    def write_edges(self, lane: Lane, edges: Edges) -> None: ...

    @abstractmethod
    def write_moment(self, lane: Lane, event: Event) -> None:
        """Take a mark or a counter's value."""

    @abstractmethod
    def finish(self) -> None:
        """Only now do lanes and processes have their last names."""

    def write(self, track: Track, slices: Rows, syscalls: SyscallBatch) -> None:
        order = np.empty(2 * len(slices), np.uint32)
        order = order[: c.order_edges(slices, len(slices), order)]
        if not len(order):
            return
        lane, which, ends = self._lane_of(track), order >> 1, (order & c.EDGE_ENDS).astype(bool)
        times = np.where(ends, slices["end"][which], slices["start"][which])
        # A fault may pull an end back to before a begin that is already written.
        times = np.maximum.accumulate(np.maximum(times, np.uint64(lane.time)))
        depths = lane.depth + np.cumsum(np.where(ends, -1, 1))
        if depths.min() < 0:
            raise BadRecording(
                f"{self.job.reader.file.path} has two stacks with one id: record it again"
            )
        lane.time, lane.depth = int(times[-1]), int(depths[-1])
        details, args = self._details(slices, syscalls), {}
        for index in np.flatnonzero(np.isin(which, list(details))).tolist():
            if found := details.pop(int(which[index]), None):
                args[index] = found
        self.write_edges(lane, Edges(times, ends, self._label_slices(track, slices)[which], args))

    def write_kernel_events(self, events: Rows) -> None:  # noqa: B027
        """Only Perfetto's own format gets tracks for CPUs."""

    def write_program_events(self, events: Sequence[Event]) -> None:
        spans: dict[Lane, list[Edge]] = defaultdict(list)
        for edge in nested_edges(events):
            if (event := edge[1]).kind == "span":
                spans[self._lane_beside(event)].append(edge)
        for lane, edges in spans.items():
            times, named, ends = zip(*edges, strict=True)
            labels = [self._intern(Label(printable(each.name), "program")) for each in named]
            args = {n: shown(each.shown_args) for n, each in enumerate(named) if not ends[n]}
            columns = np.array(times, np.uint64), np.array(ends), np.array(labels)
            self.write_edges(lane, Edges(*columns, {n: each for n, each in args.items() if each}))
        for event in events:
            if event.kind != "span":
                self.write_moment(self._lane_beside(event), event)

    def _lane_of(self, track: Track) -> Lane:
        name = self._process_table.thread_name(track.process_image, track.tid)
        program = self._process_table.program_name(track.process_image) if track.pid else "CPUs"
        self.processes[track.pid or IDLE_PID] = printable(program)
        if track.is_fibre:
            return self._lane(("fibre", track.id), track.pid or IDLE_PID, None, f"fibre {track.id}")
        if not track.pid:
            return self._lane(("idle", track.process_image), IDLE_PID, None, name)
        return self._lane((track.pid, track.tid), track.pid, track.tid, name)

    def _lane_beside(self, event: Event) -> Lane:
        name = track_name(event)
        return self._lane((event.pid, name), event.pid or IDLE_PID, None, name)

    def _lane(self, key: tuple[object, ...], pid: int, tid: int | None, name: str) -> Lane:
        lane = self.lanes.setdefault(key, Lane(pid, tid or MADE_UP_IDS + 1 + len(self.lanes), ""))
        lane.name = printable(name)
        return lane

    def _label_slices(self, track: Track, slices: Rows) -> NDArray[np.int64]:
        guest = self._process_table.process_images[track.process_image].arch
        keys = (slices["flags"] & NAMING_FLAGS).astype(np.int64) << 32 | slices["name"]
        distinct, places = np.unique(keys, return_inverse=True)
        for key in distinct.tolist():
            if (guest, key) not in self._ids_by_key:
                label = self._label(guest, *divmod(key, 1 << 32))
                self._ids_by_key[guest, key] = self._intern(label)
        return np.array([self._ids_by_key[guest, key] for key in distinct.tolist()])[places]

    def _label(self, guest: str, flags: int, name: int) -> Label:
        if flags & SliceFlag.SYSCALL:
            return Label(f"sys_{syscalls.name(arch.by_name(guest), name)}", "syscall")
        if flags & SliceFlag.FOLDED:
            return Label(FOLDED_NAME, "user")
        category = self._code.space(name)
        if flags:
            category = "guessed" if flags & SliceFlag.GUESSED else "signal"
        elif self._process_table.machine and name < STAND_INS:
            category = ("user", "interrupt", "fault", "syscall")[min(name, len(STAND_IN_NAMES))]
        function, module = self._code.function_name(name), self._code.module_name(name)
        return Label(printable(function), category, printable(module))

    def _intern(self, label: Label) -> int:
        if label not in self._label_ids:
            self._label_ids[label] = len(self.labels)
            self.labels.append(label)
        return self._label_ids[label]

    def _details(self, slices: Rows, batch: SyscallBatch) -> dict[int, Args]:
        details: dict[int, Args] = {}
        places = np.flatnonzero(slices["flags"] & SliceFlag.SYSCALL).tolist()
        for index, call in zip(places, decoded(batch, self._process_table), strict=True):
            outcome = {"result": call.result, "error": call.error}
            details[index] = shown(call.args | {k: v for k, v in outcome.items() if v is not None})
        for index in np.flatnonzero(slices["signal"]).tolist():
            if not slices["flags"][index] & SliceFlag.BEGUN:
                details[index] = {"signal": signal_name(int(slices["signal"][index]))}
        has_waited = slices["instructions"] != slices["end"] - slices["start"]
        is_whole_call = slices["flags"] & (SliceFlag.SYSCALL | SliceFlag.UNFINISHED) == 0
        counted = np.flatnonzero(has_waited & is_whole_call)
        for index, count in zip(
            counted.tolist(), slices["instructions"][counted].tolist(), strict=True
        ):
            details[index] = {**details.get(index, {}), "instructions": count}
        return details


def shown(args: Mapping[str, object]) -> Args:
    """Keep the numbers that every viewer can hold exactly, and make the rest printable text."""
    return {printable(key): _shown(value) for key, value in args.items()}


def _shown(value: object) -> Value:
    if isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53):
        return value
    if value is None:
        return "NULL"
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
