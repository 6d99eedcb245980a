"""A kernel's events for Perfetto. Written as ftrace would write them, they give its own tracks for
CPUs, thread states, interrupts and softirqs."""

import struct
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from emutrace.arch.base import signed
from emutrace.base import c
from emutrace.base.c import KernelEvent, KernelEventKind
from emutrace.base.text import from_guest, printable
from emutrace.export import perfetto_fields as field
from emutrace.export.perfetto_fields import annotation, thread_uuid
from emutrace.export.perfetto_packets import Packets
from emutrace.export.protobuf import fixed64, message, number, string
from emutrace.format.processes import Probe, ProcessTable

# Field numbers in ftrace's messages. Those of an event's own fields count from 1.
BUNDLE_CPU, BUNDLE_EVENT, EVENT_TIME, EVENT_TID = 1, 2, 1, 2
SWITCH, WAKING, SOFTIRQ_ENTRY, SOFTIRQ_EXIT, IRQ_ENTRY, IRQ_EXIT = 4, 20, 24, 25, 36, 37
WAKEUP_NEW = 114
UTSNAME, SYSTEM_NAME, RELEASE = 1, 1, 3

EVENTS_IN_BUNDLE = 1024
PRIORITY = 120  # Linux's default; the real one is not recorded.
# A task's state as the kernel keeps it, and as ftrace reports it.
UNKNOWN_STATE, NO_LOAD, PARKED = 0xFFFFFFFF, 0x400, 0x40
REPORTED, REPORTED_SLEEPING, REPORTED_DEAD, REPORTED_IDLE = 0xF | PARKED, 1, 0x10, 0x80


class _Task(NamedTuple):
    process_image: int
    tid: int


IDLE = _Task(0, 0)


class KernelTracks:
    def __init__(self, process_table: ProcessTable, out: Packets) -> None:
        self._process_table, self._out = process_table, out
        self._bundles: dict[int, list[bytes]] = defaultdict(list)  # By CPU.
        self._running: dict[int, _Task] = {}
        self._left_as: dict[int, int] = {}
        self._arrows: dict[int, int] = {}  # By the tid that was woken.
        self._arrow_count = 0
        self._open: dict[_Task, list[Callable[[KernelEvent], None]]] = defaultdict(list)
        self._io_tracks: set[int] = set()

    def write(self, events: NDArray[Any]) -> None:
        machine = self._process_table.machine
        if not machine or not machine.release:
            return
        if not self._running:  # The meaning of a task's state depends on the release.
            names = string(SYSTEM_NAME, "Linux"), string(RELEASE, machine.release)
            self._out.add(message(field.SYSTEM_INFO, message(UTSNAME, *names)))
        for event in (KernelEvent * len(events)).from_buffer_copy(events.tobytes()):
            if event.kind == KernelEventKind.RUNS:
                self._on_runs(event)
            elif event.kind == KernelEventKind.LEAVES:
                self._running[event.cpu] = _Task(event.process_image, event.tid)
                self._left_as[event.cpu] = _reported_state(event)
            elif event.kind == KernelEventKind.WAKES:
                self._on_wakes(event)
            elif event.kind == KernelEventKind.PROBE and event.detail in machine.probes:
                self._on_probe(event, machine.probes[event.detail], machine.io_uring_operations)
            elif event.kind == KernelEventKind.PROBE_END and (ends := self._open[_task_of(event)]):
                ends.pop()(event)
        for cpu in list(self._bundles):
            self._flush(cpu)

    def _on_runs(self, event: KernelEvent) -> None:
        before, task = self._running.get(event.cpu, IDLE), _task_of(event)
        self._running[event.cpu] = task
        if before.tid != task.tid:
            left = (self._name(before), before.tid, PRIORITY, self._left_as.pop(event.cpu, 0))
            came = (self._name(task), task.tid, PRIORITY)
            leaving = KernelEvent(time=event.time, tid=before.tid, cpu=event.cpu)
            self._ftrace(leaving, SWITCH, *left, *came)
        if arrow := self._arrows.pop(task.tid, None):
            self._instant(event, "woken", fixed64(field.ENDING_FLOW_IDS, arrow))

    def _on_wakes(self, event: KernelEvent) -> None:
        woken = _Task(event.v0, event.v1)
        name, is_new = self._name(woken), event.detail & c.WAKE_IS_NEW
        self._ftrace(
            event, WAKEUP_NEW if is_new else WAKING, name, woken.tid, PRIORITY, 1, event.cpu
        )
        if not is_new and woken.tid != event.tid:  # A new task has an arrow from its clone.
            self._arrow_count += 1
            self._arrows[woken.tid] = arrow = 1 << 32 | self._arrow_count
            self._instant(event, f"wakes {name}", fixed64(field.FLOW_IDS, arrow))

    def _on_probe(self, event: KernelEvent, probe: Probe, operations: dict[int, str]) -> None:
        ends = self._open[_task_of(event)]
        if probe.kind == "softirq":
            self._ftrace(event, SOFTIRQ_ENTRY, probe.number)
            ends.append(lambda end: self._ftrace(end, SOFTIRQ_EXIT, probe.number))
        elif probe.kind == "irq":
            text = struct.pack("<3Q", event.v1, event.v2, event.v3).partition(b"\0")[0]
            self._ftrace(event, IRQ_ENTRY, event.v0, probe.name or printable(from_guest(text)))
            ends.append(lambda end: self._ftrace(end, IRQ_EXIT, event.v0, 1))
        else:
            track = self._io_track(event)
            name = operations.get(event.v0, str(event.v0)).removeprefix("IORING_OP_")
            details = annotation("fd", signed(event.v1, 32)), annotation("user_data", event.v2)
            labels = field.labels(name, "io_uring")
            self._out.event(event.time, track, field.BEGIN, labels, *details)
            ends.append(lambda end: self._out.event(end.time, track, field.END))

    def _io_track(self, event: KernelEvent) -> int:
        uuid = 1 << 60 | event.tid
        if uuid not in self._io_tracks:
            self._io_tracks.add(uuid)
            name = f"io_uring of {self._name(_task_of(event))} {event.tid}"
            self._out.name_track(uuid, name, self._pid(event))
        return uuid

    def _instant(self, event: KernelEvent, name: str, arrow: bytes) -> None:
        pid = self._pid(event)
        track = thread_uuid(pid, event.tid) if pid else field.idle_uuid(event.process_image)
        self._out.event(event.time, track, field.INSTANT, field.labels(name, "wake-up"), arrow)

    def _pid(self, event: KernelEvent) -> int:
        return self._process_table.process_images[event.process_image].pid

    def _ftrace(self, event: KernelEvent, kind: int, *values: int | str) -> None:
        own = (
            string(place, each) if isinstance(each, str) else number(place, each)
            for place, each in enumerate(values, 1)
        )
        common = number(EVENT_TIME, event.time), number(EVENT_TID, event.tid)
        bundle = self._bundles[event.cpu]
        bundle.append(message(BUNDLE_EVENT, *common, message(kind, *own)))
        if len(bundle) >= EVENTS_IN_BUNDLE:
            self._flush(event.cpu)

    def _flush(self, cpu: int) -> None:
        self._out.add(message(field.FTRACE, number(BUNDLE_CPU, cpu), *self._bundles.pop(cpu)))

    def _name(self, task: _Task) -> str:
        is_known = task.tid and task.process_image in self._process_table.process_images
        return self._process_table.thread_name(*task) if is_known else "swapper"


def _task_of(event: KernelEvent) -> _Task:
    return _Task(event.process_image, event.tid)


def _reported_state(event: KernelEvent) -> int:
    if event.detail & c.SWITCH_ENDS:
        return REPORTED_DEAD
    if event.v0 == UNKNOWN_STATE:
        return REPORTED_SLEEPING
    return REPORTED_IDLE if event.v0 & NO_LOAD else event.v0 & REPORTED
