"""A recorded process image as gdb's target.

The recorded path says where a step or a breakpoint leads, and the execution is then brought there.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from emutrace.base.errors import EmutraceError
from emutrace.base.intervals import PAGE
from emutrace.engine.playback import Progress
from emutrace.replay.gdb.target import DebugTarget, Motion, Stop, Watchpoint
from emutrace.replay.programs import registers
from emutrace.replay.programs.debug import thread_locals
from emutrace.replay.programs.debug.checkpoints import Checkpoints
from emutrace.replay.programs.debug.description import describe_registers
from emutrace.replay.programs.debug.loaded_files import (
    LoadedFiles,
    Memory,
    auxiliary_vector,
)
from emutrace.replay.programs.debug.stops import Halt, Stops
from emutrace.replay.programs.debug.timeline import ImageTimeline
from emutrace.replay.programs.debug.watches import Watches
from emutrace.replay.programs.differences import describe
from emutrace.replay.programs.execution import Execution, Place
from emutrace.replay.programs.sandbox import Failed
from emutrace.replay.replayer import ReplayDiffers

KEPT_PAGES = 256


class Passed(NamedTuple):
    """gdb steps one thread alone over a breakpoint. Others' turns may lie within that step, and
    their stops are owed to the next motion."""

    start: Place
    tid: int
    is_forward: bool


class ProgramTarget(DebugTarget):
    documents = ("auxv", "libraries-svr4")

    def __init__(self, execution: Execution, timeline: ImageTimeline, root: Path) -> None:
        """The execution must be at its start. Copies of files are put in `root`."""
        self._execution, self._timeline, self._image = execution, timeline, timeline.image
        self._arch = arch = execution.launches.arch_of(self._image)
        self._place = timeline.first
        self._passed: Passed | None = None
        self._page = lru_cache(KEPT_PAGES)(self._read_page)
        self._register_file = lru_cache(KEPT_PAGES)(self._read_register_file)
        self._memory = Memory(arch, self.memory)
        with self._explained():
            self._decoder = registers.RegisterDecoder(execution, self._image)
            self._auxv = self._first_auxiliary_vector()
            self._checkpoints = Checkpoints(execution, timeline)
        watches = Watches(execution, timeline, self._checkpoints)
        self._stops = Stops(timeline, watches, arch.stops_after_access)
        self.files = LoadedFiles(execution.pools, self._memory, self._auxv, root)
        self._decoder.fit_vectors(self._register_file(self._place, self.stop().tid))
        self._description, self._added = describe_registers(self._decoder.description, arch)

    def _first_auxiliary_vector(self) -> dict[int, int]:
        """A fork's is that of the program that it goes on with."""
        execution = self._execution
        *_, executed = execution.launches.lineage(self._image)
        timeline = ImageTimeline(execution.chunks, executed)
        execution.run_to(timeline.first)
        file = registers.register_file(execution, executed, timeline.tid_of(timeline.first))
        memory = Memory(self._arch, lambda at, size: execution.read(executed, at, size))
        return auxiliary_vector(memory, self._decoder.value(file, self._arch.gdb.stack_pointer))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Failed as failed:
            raise ReplayDiffers(describe(failed, self._execution)) from None

    # ---- What is there ----

    def stop(self) -> Stop:
        tid, signal = self._timeline.tid_of(self._place), self._timeline.signal_of(self._place)
        return Stop(tid, "signal" if signal else "step", signal)

    def threads(self) -> Mapping[int, str]:
        with self._explained():
            self._checkpoints.go_to(self._place)
            tids = registers.thread_ids(self._execution, self._image)
        table = self._execution.reader.process_table
        first = table.process_images[self._image].pid
        tids.sort(key=lambda tid: tid != first)
        return {tid: table.thread_name(self._image, tid) for tid in tids}

    def description(self, name: str) -> bytes | None:
        return self._description if name == registers.TOP else None

    def registers(self, tid: int, number: int | None) -> bytes:
        if number is not None and number in self._added:
            return self._added[number].hex().encode()
        with self._explained():
            file = self._register_file(self._place, tid)
            return self._decoder.in_hex(file, number) if file else b"E01"

    def memory(self, address: int, size: int) -> bytes:
        address, found = address & self._arch.gdb.address_mask, b""
        while len(found) < size:
            page, offset = divmod(address + len(found), PAGE)
            if page * PAGE >> self._arch.bits or not (
                more := self._page(self._place, page)[offset:]
            ):
                break
            found += more
        return found[:size]

    def document(self, what: str) -> bytes | None:
        if what == "libraries-svr4":
            return self.files.library_list()
        words = (each for pair in (*self._auxv.items(), (0, 0)) for each in pair)
        auxv = b"".join(x.to_bytes(self._arch.bits // 8, self._arch.byte_order) for x in words)
        return auxv if what == "auxv" else None

    def thread_locals(self, tid: int, library: int) -> int | None:
        with self._explained():
            file = self._register_file(self._place, tid)
            pointer = self._decoder.value(file, *self._arch.gdb.thread_pointer) if file else 0
        return thread_locals.block_address(self.files, self._memory, pointer, library)

    def _read_page(self, place: Place, page: int) -> bytes:
        with self._explained():
            self._checkpoints.go_to(place)
            return self._execution.read(self._image, page * PAGE, PAGE)

    def _read_register_file(self, place: Place, tid: int) -> bytes:
        self._checkpoints.go_to(place)
        return registers.register_file(self._execution, self._image, tid)

    # ---- Moving ----

    def when(self) -> int:
        return self._timeline.time_of(self._place)

    def goto(self, time: int) -> str:
        timeline = self._timeline
        first, last = timeline.first_time, timeline.last_time
        if not first <= time <= last + 1:
            raise EmutraceError(
                f"this process image covers the times {first} to {last}: choose one of those, or "
                "start `emutrace debug` with --at"
            )
        self.jump(timeline.at(time) or timeline.last)
        reached = self.when()
        return f"this process next ran at {reached}" if reached > time else ""

    def jump(self, place: Place, progress: Progress | None = None) -> None:
        with self._explained():
            self._place, self._passed = self._checkpoints.go_to(place, None, progress), None

    def move(self, motion: Motion) -> Stop:
        start, passed, only = self._place, self._passed, motion.only
        self._passed = None
        with self._explained():
            halt = None
            if passed and passed.is_forward == motion.is_forward and only is None:
                halt = self._stops.first(motion, passed.start, start, -passed.tid)
            place, stop = halt or self._halt_for(motion)
            reached = self._checkpoints.go_to(
                place, motion.is_interrupted if place > start else None
            )
        if reached != place:
            place = max(reached, start)
            stop = Stop(self._timeline.tid_of(place), "interrupt")
        self._place = place
        self._stops.last_breakpoint = place if stop.cause == "breakpoint" else None
        if only is None:
            # The kernel also writes for a thread as it ends.
            is_gone = isinstance(stop.cause, Watchpoint) and stop.tid not in self.threads()
            return stop._replace(tid=self._timeline.tid_of(place)) if is_gone else stop
        if stop.cause != "begin" and place == self._step(only, start, motion.is_forward):
            self._passed = Passed(start, only, motion.is_forward)
        return stop._replace(tid=only)

    def _halt_for(self, motion: Motion) -> Halt:
        timeline, start, is_forward = self._timeline, self._place, motion.is_forward
        edge = "end" if is_forward else "begin"
        if motion.stepped is None:
            limit = timeline.last if is_forward else timeline.first
            goal = start if motion.only else limit
            stop = Stop(timeline.tid_of(goal), edge)
        elif stepped_to := self._step(motion.stepped, start, is_forward):
            signal = timeline.signal_of(goal := stepped_to)
            limit, stop = goal, Stop(motion.stepped, "signal" if signal else "step", signal)
        else:
            return Halt(start, Stop(motion.stepped, edge))
        return self._stops.first(motion, start, limit, motion.only) or Halt(goal, stop)

    def _step(self, tid: int, start: Place, is_forward: bool) -> Place | None:
        timeline, is_running = self._timeline, self._timeline.tid_of(start) == tid
        found = timeline.beside(start, tid, is_forward)
        # A thread that waits stands at its next moment already, and so does one that faulted.
        is_there = not is_running if is_forward else is_running and timeline.is_fault(start)
        return timeline.beside(found, tid, is_forward) if found and is_there else found
