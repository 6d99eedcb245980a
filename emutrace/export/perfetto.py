"""Perfetto's protobuf format. Each track is a packet sequence with its own names and clock, so
that an event needs only a time step and a name's number."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from emutrace import arch, syscalls
from emutrace.analysis.memory.counters import MemoryCounter
from emutrace.analysis.program_events import Event
from emutrace.analysis.syscall_log import decoded
from emutrace.base import c
from emutrace.base.c import STAND_INS, SliceFlag
from emutrace.base.output import Output
from emutrace.base.text import signal_name
from emutrace.engine.engine import Rows
from emutrace.engine.observers.syscalls import SyscallBatch
from emutrace.export import perfetto_fields as field
from emutrace.export.job import Job
from emutrace.export.perfetto_fields import annotation, thread_uuid
from emutrace.export.perfetto_kernel import KernelTracks
from emutrace.export.perfetto_memory import write_counters
from emutrace.export.perfetto_packets import RUN_BYTES, SHARED_SEQUENCE, Packets
from emutrace.export.perfetto_program import write_program_events
from emutrace.export.protobuf import fixed64, message, number, string
from emutrace.export.timeline import FOLDED_NAME, Exported, Track
from emutrace.export.wall_clock import WallClock
from emutrace.format.code import Code
from emutrace.format.processes import ProcessTable

if TYPE_CHECKING:
    from emutrace.syscalls import Decoded

STATE_CLEARED, BOOT_CLOCK, OWN_CLOCK = 1, 6, 64
FOLDED_ID, FIRST_SYSCALL_ID = 1, 1 << 31
FORKS = ("clone", "clone3", "fork", "vfork")
# By id. A machine's stand-in functions start with the one that has none.
CATEGORY_NAMES = (None, "interrupt", "fault", "syscall", "kernel", "firmware")
HAS_EXTRAS = SliceFlag.SYSCALL | SliceFlag.GUESSED | SliceFlag.SIGNAL


@dataclass(eq=False, repr=False)
class _Sequence:
    cursor: c.PacketCursor
    awaits_arrow: bool
    names: set[int]


class PerfettoWriter:
    id_offset = 0  # What was added to the ids of tracks, where several runs share a trace.

    def __init__(self, output: Output, code: Code, process_table: ProcessTable) -> None:
        self._code, self._process_table = code, process_table
        self._packets = Packets(output)
        self._sequences: dict[int, _Sequence] = {}
        self._threads: dict[tuple[int, int], int] = {}  # To the last process image seen.
        self._categories = np.empty(0, np.uint8)  # By function.
        self._kernel = KernelTracks(process_table, self._packets)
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
        self._packets.add_runs([out[cuts[run] : cuts[run + 1]].data for run in range(count)])

    def write_kernel_events(self, events: Rows) -> None:
        self._kernel.write(events)

    def write_program_events(self, events: Sequence[Event]) -> None:
        write_program_events(events, self._packets)

    def finish(self) -> None:
        """Threads and processes are described last, when their last programs are known."""
        write_counters(self.counters, {pid for pid, _ in self._threads}, self._packets)
        table, latest = self._process_table, self._process_table.latest_process_images()
        processes = {pid: process_image for (pid, _), process_image in self._threads.items()}
        for pid, process_image in processes.items():
            last = latest[table.process_images[process_image].process].id
            words = (string(field.COMMAND_LINE, word) for word in table.command(last))
            name = string(field.PROCESS_NAME, table.program_name(last))
            process = message(field.TRACK_PROCESS, number(field.PID, pid), name, *words)
            self._packets.describe(thread_uuid(pid, 0), process)
        for (pid, tid), process_image in self._threads.items():
            ids = number(field.PID, pid), number(field.TID, tid)
            name = string(field.THREAD_NAME, table.thread_name(process_image, tid))
            self._packets.describe(thread_uuid(pid, tid), message(field.TRACK_THREAD, *ids, name))
        self._packets.finish()

    def _open_sequence(self, track: Track) -> _Sequence:
        thread = (track.pid, track.tid)
        is_new_thread = thread not in self._threads and not track.is_fibre and bool(track.pid)
        if track.is_fibre:
            uuid = field.fibre_uuid(track.id)
            self._packets.name_track(uuid, f"fibre {track.id}", track.pid)
        elif not track.pid:  # A CPU's idle task, or a CPU with no known kernel.
            uuid = field.idle_uuid(track.process_image + self.id_offset)
            name = self._process_table.thread_name(track.process_image, 0)
            self._packets.name_track(uuid, name, None)
        else:
            uuid = thread_uuid(*thread)
        if track.pid:
            self._threads[thread] = max(track.process_image, self._threads.get(thread, 0))

        sequence_id = SHARED_SEQUENCE + 1 + track.id
        default_track = message(field.DEFAULT_EVENT, number(field.DEFAULT_TRACK, uuid))
        defaults = message(field.DEFAULTS, number(field.DEFAULT_CLOCK, OWN_CLOCK), default_track)
        own = number(field.CLOCK_ID, OWN_CLOCK) + number(field.CLOCK_IS_INCREMENTAL, 1)
        boot, zero = number(field.CLOCK_ID, BOOT_CLOCK), number(field.CLOCK_TIME, 0)
        clocks = message(field.CLOCKS, own, zero), message(field.CLOCKS, boot, zero)
        start = number(field.SEQUENCE_FLAGS, STATE_CLEARED), defaults
        self._packets.add(*start, message(field.CLOCK_SNAPSHOT, *clocks), sequence=sequence_id)
        if self._process_table.machine:
            categories = (
                _interned(field.EVENT_CATEGORIES, index, name)
                for index, name in enumerate(CATEGORY_NAMES)
                if name
            )
            self._packets.add(message(field.INTERNED, *categories), sequence=sequence_id)
        self._sequences[track.id] = _Sequence(c.PacketCursor(sequence_id), is_new_thread, set())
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
            self._packets.add(message(field.INTERNED, *entries), sequence=sequence.cursor.sequence)
        return ids

    def _encode_name(self, guest: str, name_id: int) -> bytes:
        if name_id >= FIRST_SYSCALL_ID:
            name = f"sys_{syscalls.name(arch.by_name(guest), name_id - FIRST_SYSCALL_ID)}"
        elif name_id == FOLDED_ID:
            name = FOLDED_NAME
        else:
            name = self._code.function_name(name_id - FOLDED_ID - 1)
        return _interned(field.EVENT_NAMES, name_id, name)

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
            base = int(bases[0])
            extras[base] = extras.get(base, b"") + fixed64(field.FLOW_IDS, track.tid)
            sequence.awaits_arrow = False
        sizes = np.zeros(len(slices), np.uint64)
        sizes[list(extras)] = [len(each) for each in extras.values()]
        joined = b"".join(extras[index] for index in sorted(extras))
        return np.cumsum(sizes, out=sizes), np.frombuffer(joined, np.uint8)


def _interned(table: int, index: int, name: str) -> bytes:
    return message(table, number(field.NAME_ID, index), string(field.NAME, name))


def _syscall_fields(call: "Decoded", id_offset: int) -> bytes:
    fields = [string(field.CATEGORIES, "syscall")]
    for name, value in call.args.items():
        plain = value if isinstance(value, int | str) else json.dumps(value, ensure_ascii=False)
        fields.append(annotation(name, "NULL" if value is None else plain))
    if call.result is not None:
        fields.append(annotation("result", call.result))
    if call.error:
        fields.append(annotation("error", call.error))
    if call.name in FORKS and isinstance(call.result, int) and call.result > 0:
        fields.append(fixed64(field.FLOW_IDS, call.result + id_offset))
    return b"".join(fields)


@lru_cache(1 << 10)
def _marks(flags: int, signal: int) -> bytes:
    if flags & SliceFlag.GUESSED:
        warning = annotation("guessed", "the stack here is a guess")
        return string(field.CATEGORIES, "guessed") + warning
    named = annotation("signal", signal_name(signal)) if signal else b""
    return string(field.CATEGORIES, "signal") + named


def export(job: Job) -> Exported:
    writer = PerfettoWriter(job.output, job.reader.code, job.reader.process_table)
    writer.counters = job.counters
    if job.clock == "wall":
        writer.counters = WallClock(job.reader, job.window).convert_counters(job.counters)
    return job.play(writer)
