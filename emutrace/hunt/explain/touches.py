"""What threads did to things that others can reach: memory, paths and descriptors."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emutrace import arch
from emutrace.analysis.races.roles import function_roles
from emutrace.analysis.recorded_run import RecordedRun
from emutrace.analysis.stacks_at import stacks_at
from emutrace.analysis.syscall_log import Syscall, syscall_log
from emutrace.base.c import FunctionRole as Role
from emutrace.engine.engine import Rows, Window
from emutrace.engine.observers.accesses import Accesses
from emutrace.engine.playback import Playback
from emutrace.format.inputs import InputReader
from emutrace.hunt.explain.cause import CauseEvent
from emutrace.replay.programs.chunks import StepChunks
from emutrace.replay.programs.questions import ReplayingReader

WORD_BITS = 44  # Above those, a place has its process image or one of these.
SHARED, FILES = 0xFFFFF << WORD_BITS, 0xFFFFE << WORD_BITS
LOOKS_ONLY = ("stat", "access", "readlink", "chdir", "exec")
LOOK_BACK = 20_000  # Instructions.
LONGEST_CALL, LARGEST_SHOWN = 100, 0x2000


class Touch(NamedTuple):
    time: int
    tid: int
    place: int  # Eight bytes of memory, a path or a descriptor.
    bytes_: int  # A bit for each.
    is_store: bool
    is_programs: bool  # And not the C library's, or Go's runtime's.
    image: int = 0
    address: int = 0
    size: int = 0  # 0 if the value is not known.
    value: int = 0
    call: str = ""

    @property
    def verb(self) -> str:
        return "called" if self.call else "wrote" if self.is_store else "read"

    @property
    def noun(self) -> str:
        return "call" if self.call else "write" if self.is_store else "read"

    def conflicts(self, other: "Touch") -> bool:
        overlaps = self.place == other.place and self.bytes_ & other.bytes_
        return bool(overlaps) and self.tid != other.tid and (self.is_store or other.is_store)


class TurnSpan(NamedTuple):
    """One turn of a thread."""

    tid: int
    start: int
    end: int


class TrialHistory:
    """Questions to the recording of a trial. Its times are in one order for all threads."""

    def __init__(self, recording: RecordedRun) -> None:
        self.recording, self.reader = recording, recording.reader

    @cached_property
    def spans(self) -> list[TurnSpan]:
        chunks = StepChunks(self.reader, InputReader(self.reader.file), lambda _: None)
        steps: list[tuple[int, int, int]] = []
        try:
            for number in range(len(chunks)):
                chunk = chunks[number]
                columns = (chunk.rows["time"], chunk.end_times, chunk.rows["tid"])
                steps += zip(*(each.tolist() for each in columns), strict=True)
        finally:
            chunks.close()
        spans: list[TurnSpan] = []
        for start, end, tid in sorted(each for each in steps if each[0] < each[1]):
            spans.append(
                TurnSpan(tid, spans.pop().start if spans and spans[-1].tid == tid else start, end)
            )
        return spans

    def syscalls(self, times: range) -> list[Syscall]:
        if not times:
            return []
        calls = syscall_log(self.reader, Window(times.start, times.stop), False, None, None)
        return [each for each in calls if each.time in times]

    def touches(self, times: range, places: set[int] | None = None) -> list[Touch]:
        """In order. With `places`, give only the last of each thread's that are alike."""
        if not times:
            return []
        calls = self.syscalls(range(max(times.start - LOOK_BACK, 0), times.stop))
        found = [
            each
            for each in _touches_of(calls)
            if each.time in times and (places is None or each.place in places)
        ]
        return sorted([*found, *self._accesses(times, places)])

    def event(self, tid: int, time: int, action: str) -> CauseEvent:
        stack = next((each for each in stacks_at(self.reader, time) if each.tid == tid), None)
        pid = stack.pid if stack else self.pids[tid]
        return CauseEvent(pid, tid, time, action, stack.frames if stack else ())

    @cached_property
    def pids(self) -> dict[int, int]:
        processes = self.recording.overview.processes
        return {thread.tid: each.pid for each in processes for thread in each.threads}

    def name(self, touch: Touch) -> str:
        if touch.call:
            return touch.call
        symbol = self.recording.places.name_at(touch.image, touch.address)
        return symbol or f"the memory at {touch.address:#x}"

    def action(self, touch: Touch) -> str:
        """Only small numbers are shown, since anything else could be a piece of a secret."""
        if not touch.size:
            return f"{touch.verb} {self.name(touch)}"
        order = arch.by_name(self.reader.process_table.process_images[touch.image].arch).byte_order
        number = int.from_bytes(touch.value.to_bytes(8, "little")[: touch.size], order, signed=True)
        is_small = abs(number) < (ord(" ") if touch.size == 1 else LARGEST_SHOWN)
        value = f"{number} {'to' if touch.is_store else 'from'} " if is_small else ""
        return f"{touch.verb} {value}{self.name(touch)}"

    @cached_property
    def _roles(self) -> Rows:
        """By block."""
        code = self.reader.code
        return np.asarray(function_roles(code)[code.blocks()["function"]])

    def _accesses(self, times: range, places: set[int] | None) -> Iterator[Touch]:
        window = Window(times.start, times.stop)
        playback = Playback(ReplayingReader(self.reader, window, None), window)
        observer, wanted = Accesses(playback.engine), np.fromiter(places or (), np.uint64)
        latest: dict[object, Touch] = {}
        for _ in playback.batches():
            rows = observer.take_rows()
            rows = rows[~np.isin(self._roles[rows["block"]], (Role.UNHEEDED, Role.BINDS))]
            keys = self._places(rows)
            if places is None:
                yield from self._as_touches(rows, keys)
                continue
            kept = np.flatnonzero(np.isin(keys, wanted))[::-1]
            alike = rows[["address", "size", "tid", "is_store"]][kept]
            kept = kept[np.unique(alike, return_index=True)[1]]
            for each in self._as_touches(rows[kept], keys[kept]):
                latest[each.tid, each.place, each.bytes_, each.is_store] = each
        yield from latest.values()

    def _places(self, rows: Rows) -> Rows:
        addresses, images = rows["address"], rows["process_image"].astype(np.uint64)
        keys: Rows = addresses >> np.uint64(3) | images << np.uint64(WORD_BITS)
        for image, start, end, first, since, until in self.reader.memory_facts.shared:
            is_in = (images == image) & (addresses >= start) & (addresses < end)
            is_in &= (rows["time"] >= since) & (rows["time"] < until)
            words = (addresses[is_in] - np.uint64(start) + np.uint64(first)) >> np.uint64(3)
            keys[is_in] = (words + (words >> np.uint64(WORD_BITS))) | np.uint64(SHARED)
        return keys

    def _as_touches(self, rows: Rows, places: Rows) -> Iterator[Touch]:
        fields = [
            "time",
            "tid",
            "is_store",
            "process_image",
            "address",
            "size",
            "has_value",
            "value",
        ]
        roles = self._roles[rows["block"]].tolist()
        for row, place, role in zip(rows[fields].tolist(), places.tolist(), roles, strict=True):
            time, tid, is_store, image, address, size, has_value, value = row
            bytes_, is_programs = (2**size - 1) << address % 8, role in (Role.PROGRAM, Role.HELPS)
            size = size if has_value and size <= 8 else 0
            yield Touch(
                time, tid, place, bytes_, is_store, is_programs, image, address, size, value
            )


def by_place(touches: list[Touch]) -> defaultdict[int, list[Touch]]:
    found = defaultdict(list)
    for each in touches:
        found[each.place].append(each)
    return found


def _touches_of(calls: list[Syscall]) -> Iterator[Touch]:
    """A descriptor that one of these calls opened also stands for its path."""
    opened: dict[tuple[int, object], str | None] = {}
    for call in calls:
        paths = [str(value) for name, value in call.args.items() if "path" in name and value]
        flags, descriptor = str(call.args.get("flags")), (call.pid, call.args.get("fd"))
        opens_to_read = "O_RDONLY" in flags and "O_CREAT" not in flags
        changes = not (opens_to_read or any(each in call.name for each in LOOKS_ONLY))
        things = dict.fromkeys(paths, changes)
        if "fd" in call.args:
            things[str(descriptor)] = call.name == "close"
            if (path := opened.get(descriptor)) and call.name != "close":
                things[path] = "write" in call.name or "truncate" in call.name
        if call.name.startswith("open") and paths:
            opened[call.pid, call.result] = paths[0]
        elif call.name.startswith("dup"):
            opened[call.pid, call.result] = opened.get((call.pid, next(iter(call.args.values()))))
        elif call.name == "close":
            opened.pop(descriptor, None)
        text = call.text if len(call.text) <= LONGEST_CALL else f"{call.text[:LONGEST_CALL]}..."
        for thing, is_store in things.items():
            place = FILES | zlib.crc32(thing.encode(errors="replace"))
            yield Touch(call.time, call.tid, place, 1, is_store, True, call=text)
