"""Perfetto's protobuf format. Each track is a packet sequence with its own names and clock, so
that an event needs only a time step and a name's number."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from emutrace import arch, syscalls
from emutrace.analysis.memory.counters import MemoryCounter
from emutrace.analysis.program_events import Event
from emutrace.analysis.syscall_log import decoded
from emutrace.base import c
from emutrace.base.c import SliceFlag
from emutrace.base.output import Output
from emutrace.base.text import signal_name
from emutrace.engine.engine import Rows
from emutrace.engine.observers.syscalls import SyscallBatch
from emutrace.export.deflater import Deflater
from emutrace.export.job import Job
from emutrace.export.perfetto_fields import (
    CATEGORIES,
    CLOCK_ID,
    CLOCK_IS_INCREMENTAL,
    CLOCK_SNAPSHOT,
    CLOCK_TIME,
    CLOCKS,
    COMMAND_LINE,
    COMPRESSED_PACKETS,
    DEFAULT_CLOCK,
    DEFAULT_EVENT,
    DEFAULT_TRACK,
    DEFAULTS,
    EVENT_CATEGORIES,
    EVENT_NAMES,
    FLOW_IDS,
    INTERNED,
    NAME,
    NAME_ID,
    PACKET,
    PID,
    PROCESS_NAME,
    SEQUENCE,
    SEQUENCE_FLAGS,
    THREAD_NAME,
    TID,
    TRACK_DESCRIPTOR,
    TRACK_NAME,
    TRACK_PARENT,
    TRACK_PROCESS,
    TRACK_THREAD,
    TRACK_UUID,
    annotation,
    fibre_uuid,
    idle_uuid,
    thread_uuid,
)
from emutrace.export.perfetto_kernel import KernelTracks
from emutrace.export.perfetto_memory import write_counters
from emutrace.export.perfetto_program import write_program_events
from emutrace.export.protobuf import fixed64, message, number, string
from emutrace.export.timeline import FOLDED_NAME, Exported, Track
from emutrace.export.wall_clock import WallClock
from emutrace.format.code import STAND_INS, Code
from emutrace.format.processes import ProcessTable

if TYPE_CHECKING:
    from emutrace.syscalls import Decoded

STATE_CLEARED, BOOT_CLOCK, OWN_CLOCK = 1, 6, 64
RUN_BYTES = 400_000  # A compressed packet should stay under 512 KiB.
FOLDED_ID, FIRST_SYSCALL_ID = 1, 1 << 31
FORKS = ("clone", "clone3", "fork", "vfork")
# By id. A machine's stand-in functions start with the one that has none.
CATEGORY_NAMES = (None, "interrupt", "fault", "syscall", "kernel", "firmware")
HAS_EXTRAS = SliceFlag.SYSCALL | SliceFlag.GUESSED | SliceFlag.SIGNAL


@dataclass
class _Sequence:
    cursor: c.PacketCursor
    awaits_arrow: bool
    names: set[int] = field(default_factory=set)


class PerfettoWriter:
    id_offset = 0  # What was added to the ids of tracks, where several runs share a trace.

    def __init__(self, output: Output, code: Code, process_table: ProcessTable) -> None:
        self._code, self._process_table = code, process_table
        self._deflater = Deflater(
            lambda packed: output.write(message(PACKET, message(COMPRESSED_PACKETS, packed)))
        )
        self._sequences: dict[int, _Sequence] = {}
        self._threads: dict[tuple[int, int], int] = {}  # To the last process image seen.
        self._waiting = bytearray()
        self._categories = np.empty(0, np.uint8)  # By function.
        self._kernel = KernelTracks(process_table, partial(self._packet, 2))
        self._name_entry = lru_cache(None)(self._encode_name)
        self.counters: Iterable[MemoryCounter] = ()  # Read at the finish.

    def write(self, track: Track, slices: Rows, syscalls: SyscallBatch) -> None:
        sequence = self._sequences.get(track.id) or self._open_sequence(track)
        name_ids = self._intern_names(track, sequence, slices)
        ends, extras = self._extras(track, sequence, slices, syscalls)
        categories = self._category_ids(slices)
        labels = c.SliceLabels(*(each.ctypes.data for each in (name_ids, ends, extras, categories)))
        out = np.empty(96 * len(slices) + len(extras), np.uint8)
        cuts = np.zeros(len(out) // RUN_BYTES + 2, np.uint64)
        count = c.perfetto_encode(
            sequence.cursor, slices, len(slices), labels, out, RUN_BYTES, cuts[1:]
        )
        *whole, rest = (out[cuts[run] : cuts[run + 1]].data for run in range(count))
        if whole or len(self._waiting) + len(rest) > RUN_BYTES:
            self._compress([self._waiting, *whole])
        self._waiting += rest

    def write_kernel_events(self, events: Rows) -> None:
        self._kernel.write(events)

    def write_program_events(self, events: Sequence[Event]) -> None:
        write_program_events(events, partial(self._packet, 2))

    def finish(self) -> None:
        """Threads and processes are described last, when their last programs are known."""
        write_counters(self.counters, {pid for pid, _ in self._threads}, partial(self._packet, 2))
        latest = self._process_table.latest_process_images()
        for pid, process_image in {
            pid: process_image for (pid, _), process_image in self._threads.items()
        }.items():
            last = latest[self._process_table.process_images[process_image].process]
            words = (string(COMMAND_LINE, word) for word in self._process_table.command(last.id))
            name = string(PROCESS_NAME, self._process_table.program_name(last.id))
            self._describe(
                thread_uuid(pid, 0), message(TRACK_PROCESS, number(PID, pid), name, *words)
            )
        for (pid, tid), process_image in self._threads.items():
            name = string(THREAD_NAME, self._process_table.thread_name(process_image, tid))
            self._describe(thread_uuid(pid, tid), _thread(pid, tid, name))
        self._compress([self._waiting])
        self._deflater.finish()

    def _compress(self, runs: list[bytearray | memoryview]) -> None:
        self._deflater.add(runs)
        self._waiting = bytearray()

    def _packet(self, sequence: int, *fields: bytes) -> None:
        if len(self._waiting) > RUN_BYTES:
            self._compress([self._waiting])
        self._waiting += message(PACKET, number(SEQUENCE, sequence), *fields)

    def _describe(self, uuid: int, *fields: bytes) -> None:
        self._packet(2, message(TRACK_DESCRIPTOR, number(TRACK_UUID, uuid), *fields))

    def _open_sequence(self, track: Track) -> _Sequence:
        thread = (track.pid, track.tid)
        is_new_thread = thread not in self._threads and not track.is_fibre and bool(track.pid)
        if track.is_fibre:
            uuid = fibre_uuid(track.id)
            name = string(TRACK_NAME, f"fibre {track.id}")
            self._describe(uuid, name, number(TRACK_PARENT, thread_uuid(track.pid, 0)))
        elif not track.pid:  # A CPU's idle task, or a CPU with no known kernel.
            uuid = idle_uuid(track.process_image + self.id_offset)
            self._describe(
                uuid, string(TRACK_NAME, self._process_table.thread_name(track.process_image, 0))
            )
        else:
            uuid = thread_uuid(*thread)
        if track.pid:
            self._threads[thread] = max(track.process_image, self._threads.get(thread, 0))

        sequence_id = track.id + 3  # Perfetto reserves 1, and descriptors go on 2.
        own_clock = (number(CLOCK_ID, OWN_CLOCK), number(CLOCK_IS_INCREMENTAL, 1))
        clocks = (own_clock, (number(CLOCK_ID, BOOT_CLOCK),))
        default_track = message(DEFAULT_EVENT, number(DEFAULT_TRACK, uuid))
        self._packet(
            sequence_id,
            number(SEQUENCE_FLAGS, STATE_CLEARED),
            message(DEFAULTS, number(DEFAULT_CLOCK, OWN_CLOCK), default_track),
            message(CLOCK_SNAPSHOT, *(message(CLOCKS, *k, number(CLOCK_TIME, 0)) for k in clocks)),
        )
        if self._process_table.machine:
            entries = (
                message(EVENT_CATEGORIES, number(NAME_ID, index), string(NAME, name))
                for index, name in enumerate(CATEGORY_NAMES)
                if name
            )
            self._packet(sequence_id, message(INTERNED, *entries))
        self._sequences[track.id] = _Sequence(c.PacketCursor(sequence_id), is_new_thread)
        return self._sequences[track.id]

    def _category_ids(self, slices: Rows) -> NDArray[np.uint8]:
        """Rows with extras have their categories among those."""
        ids = np.zeros(len(slices), np.uint8)
        if self._process_table.machine:
            new = map(self._category_of, range(len(self._categories), len(self._code.functions)))
            self._categories = np.append(self._categories, np.fromiter(new, np.uint8))
            is_plain = slices["flags"] & HAS_EXTRAS == 0
            ids[is_plain] = self._categories[slices["name"][is_plain]]
        return ids

    def _category_of(self, function: int) -> int:
        if function < STAND_INS:
            return min(function, CATEGORY_NAMES.index("syscall"))
        space = self._code.space(function)
        return CATEGORY_NAMES.index(space) if space in CATEGORY_NAMES else 0

    def _intern_names(self, track: Track, sequence: _Sequence, slices: Rows) -> NDArray[np.uint32]:
        ids: NDArray[np.uint32] = slices["name"] + np.uint32(FOLDED_ID + 1)
        odd = np.flatnonzero(slices["flags"] & (SliceFlag.FOLDED | SliceFlag.SYSCALL).value)
        ids[odd] = 0
        is_used = np.zeros(len(self._code.functions) + FOLDED_ID + 1, bool)  # Quicker than a sort.
        is_used[ids] = True
        is_used[0] = False
        is_syscall = slices["flags"][odd] & SliceFlag.SYSCALL != 0
        ids[odd] = np.where(is_syscall, slices["name"][odd] | FIRST_SYSCALL_ID, FOLDED_ID)
        new = sorted({*np.flatnonzero(is_used).tolist(), *ids[odd].tolist()} - sequence.names)
        sequence.names.update(new)
        guest = self._process_table.process_images[track.process_image].arch
        for at in range(0, len(new), 256):
            entries = (self._name_entry(guest, each) for each in new[at : at + 256])
            self._packet(sequence.cursor.sequence, message(INTERNED, *entries))
        return ids

    def _encode_name(self, guest: str, name_id: int) -> bytes:
        if name_id >= FIRST_SYSCALL_ID:
            name = f"sys_{syscalls.name(arch.by_name(guest), name_id - FIRST_SYSCALL_ID)}"
        elif name_id == FOLDED_ID:
            name = FOLDED_NAME
        else:
            name = self._code.function_name(name_id - FOLDED_ID - 1)
        return message(EVENT_NAMES, number(NAME_ID, name_id), string(NAME, name))

    def _extras(
        self, track: Track, sequence: _Sequence, slices: Rows, batch: SyscallBatch
    ) -> tuple[NDArray[np.uint64], NDArray[np.uint8]]:
        """Encode what only a few slices have: arguments, categories and arrows."""
        calls, extras = decoded(batch, self._process_table), {}
        special = np.flatnonzero(slices["flags"] & HAS_EXTRAS.value)
        details = slices[["flags", "signal"]][special].tolist()
        for index, (flags, signal) in zip(special.tolist(), details, strict=True):
            is_syscall = flags & SliceFlag.SYSCALL.value
            extras[index] = (
                _syscall_fields(next(calls), self.id_offset)
                if is_syscall
                else _marks(flags, signal)
            )
        if sequence.awaits_arrow and len(bases := np.flatnonzero(slices["depth"] == 0)):
            extras[int(bases[0])] = extras.get(int(bases[0]), b"") + fixed64(FLOW_IDS, track.tid)
            sequence.awaits_arrow = False
        sizes = np.zeros(len(slices), np.uint64)
        sizes[list(extras)] = [len(each) for each in extras.values()]
        joined = b"".join(extras[index] for index in sorted(extras))
        return np.cumsum(sizes, out=sizes), np.frombuffer(joined, np.uint8)


def _thread(pid: int, tid: int, name: bytes) -> bytes:
    return message(TRACK_THREAD, number(PID, pid), number(TID, tid), name)


def _syscall_fields(call: "Decoded", id_offset: int) -> bytes:
    fields = [string(CATEGORIES, "syscall")]
    for name, value in call.args.items():
        plain = value if isinstance(value, int | str) else json.dumps(value, ensure_ascii=False)
        fields.append(annotation(name, "NULL" if value is None else plain))
    if call.result is not None:
        fields.append(annotation("result", call.result))
    if call.error:
        fields.append(annotation("error", call.error))
    if call.name in FORKS and isinstance(call.result, int) and call.result > 0:
        fields.append(fixed64(FLOW_IDS, call.result + id_offset))
    return b"".join(fields)


@lru_cache(1 << 10)
def _marks(flags: int, signal: int) -> bytes:
    if flags & SliceFlag.GUESSED:
        return string(CATEGORIES, "guessed") + annotation("guessed", "the stack here is a guess")
    named = annotation("signal", signal_name(signal)) if signal else b""
    return string(CATEGORIES, "signal") + named


def export(job: Job) -> Exported:
    writer = PerfettoWriter(job.output, job.reader.code, job.reader.process_table)
    writer.counters = job.counters
    if job.clock == "wall":
        writer.counters = WallClock(job.reader, job.window).convert_counters(job.counters)
    return job.play(writer)
