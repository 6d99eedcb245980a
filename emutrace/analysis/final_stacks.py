"""Chooses the threads whose last stacks are worth keeping: at a crash, or at the end."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from emutrace.analysis.memory.values import syscall_name
from emutrace.analysis.stacks import CRASH_SIGNALS, RawFrame
from emutrace.base.c import STAND_INS, Ending
from emutrace.engine.engine import Rows
from emutrace.format.processes import ProcessTable

MOST_KEPT, MOST_FRAMES_KEPT = 1 << 16, 1 << 23  # As many as may be alive at once.
LEAVING = ("exit", "exit_group", "execve", "execveat")


class ThreadEnd(NamedTuple):
    process_image: int
    pid: int
    tid: int
    ending: int
    syscall: str | None
    cpu: int | None
    frames: Sequence[RawFrame]
    signal: int | None = None
    fault_address: int | None = None

    @classmethod
    def of(
        cls, table: ProcessTable, ending: int, seen: Sequence[int], entries: Rows
    ) -> "ThreadEnd":
        """From the fields of a struct seen_stack, and the entries that it points into."""
        process_image, pid, tid, number, first, depth, cpu = seen
        syscall, frames = syscall_name(table, process_image, number), entries[first:][:depth]
        return cls(
            process_image, pid, tid, ending, syscall, cpu - 1 if cpu else None, frames.tolist()
        )


class FinalStacks:
    def __init__(self, process_table: ProcessTable) -> None:
        self._table = process_table
        self._ends, self._frames = deque[ThreadEnd](), 0
        self._process_images_left: set[int] = set()  # Of their own will.

    def add(self, end: ThreadEnd) -> None:
        if end.ending == Ending.BY_GAP:
            return
        has_left = end.syscall in LEAVING
        if has_left and end.syscall != "exit":
            self._process_images_left.add(end.process_image)
        is_programs_end = self._is_root(end.process_image) and end.syscall == "exit_group"
        if end.ending == Ending.STILL_RUNNING:
            self._keep(end)
        elif not self._table.machine:
            if is_programs_end or not has_left:
                self._keep(end)
        elif is_programs_end or end.ending == Ending.BY_SIGNAL:
            self._keep(_in_user_mode(end))

    def _keep(self, end: ThreadEnd) -> None:
        self._ends.append(end)
        self._frames += len(end.frames)
        while len(self._ends) > MOST_KEPT or self._frames > MOST_FRAMES_KEPT:
            self._frames -= len(self._ends.popleft().frames)

    def ranked(self, fatal_signals: Mapping[int, int]) -> list[ThreadEnd]:
        """Give the threads that were there at the program's end, or when a process was killed.

        Who crashed comes first. `fatal_signals` has, by process image, those that are known.
        """
        # An exec ends the other threads, but the process lives on.
        latest = {each.id for each in self._table.latest_process_images().values()}
        roots = set(filter(self._is_root, latest))
        wanted = roots | latest - self._process_images_left

        def rank(end: ThreadEnd) -> tuple[int, ...]:
            is_root, took_it = end.process_image in roots, end.ending == Ending.BY_SIGNAL
            has_crashed = took_it and (is_root or end.signal in CRASH_SIGNALS)
            is_the_end = is_root and end.syscall == "exit_group"
            on_cpu = (1, 0) if end.cpu is None else (0, end.cpu)
            is_known_program = bool(self._table.process_images[end.process_image].command)
            order = (not has_crashed, not is_the_end, *on_cpu, not is_root, not is_known_program)
            return *order, end.syscall != "exit_group", end.tid

        ends = (
            each._replace(
                signal=fatal_signals.get(each.process_image), fault_address=self._fault_of(each)
            )
            for each in self._ends
            if each.process_image in wanted or each.ending == Ending.STILL_RUNNING
        )
        return sorted(ends, key=rank)

    def _fault_of(self, end: ThreadEnd) -> int | None:
        took_it = end.ending == Ending.BY_SIGNAL
        return self._table.fault_addresses.get(end.process_image) if took_it else None

    def _is_root(self, process_image: int) -> bool:
        machine, known = self._table.machine, self._table.process_images[process_image]
        return known.process == machine.program if machine else known.parent is None


def _in_user_mode(end: ThreadEnd) -> ThreadEnd:
    """Every task ends in the same kernel functions, which only hide where it was."""
    functions = [frame[2] for frame in end.frames]
    traps = (depth for depth, each in enumerate(functions) if 0 < each < STAND_INS)
    return end._replace(frames=end.frames[: next(traps, None)])
