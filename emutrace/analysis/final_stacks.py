"""Chooses the threads whose last stacks are worth keeping: at a crash, or at the end."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from emutrace.analysis.stacks import CRASH_SIGNALS, RawFrame
from emutrace.base.c import Ending
from emutrace.format.code import STAND_INS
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


class FinalStacks:
    def __init__(self, process_table: ProcessTable) -> None:
        self._process_table = process_table
        self._moments, self._frames = deque[ThreadEnd](), 0
        self._process_images_left: set[int] = set()  # Of their own will.

    def add(self, moment: ThreadEnd) -> None:
        if moment.ending == Ending.BY_GAP:
            return
        has_left = moment.syscall in LEAVING
        if has_left and moment.syscall != "exit":
            self._process_images_left.add(moment.process_image)
        is_programs_end = self._is_root(moment.process_image) and moment.syscall == "exit_group"
        if moment.ending == Ending.STILL_RUNNING:
            self._keep(moment)
        elif not self._process_table.machine:
            if is_programs_end or not has_left:
                self._keep(moment)
        elif is_programs_end or moment.ending == Ending.BY_SIGNAL:
            self._keep(_in_user_mode(moment))

    def _keep(self, moment: ThreadEnd) -> None:
        self._moments.append(moment)
        self._frames += len(moment.frames)
        while len(self._moments) > MOST_KEPT or self._frames > MOST_FRAMES_KEPT:
            self._frames -= len(self._moments.popleft().frames)

    def ranked(self, fatal_signals: Mapping[int, int]) -> list[ThreadEnd]:
        """Give the threads that were there at the program's end, or when a process was killed.

        Who crashed comes first. `fatal_signals` has, by process image, those that are known.
        """
        # An exec ends the other threads, but the process lives on.
        latest = {
            process_image.id
            for process_image in self._process_table.latest_process_images().values()
        }
        roots = set(filter(self._is_root, latest))
        wanted = roots | latest - self._process_images_left

        def rank(moment: ThreadEnd) -> tuple[int, ...]:
            is_root, took_it = (
                moment.process_image in roots,
                moment.ending == Ending.BY_SIGNAL,
            )
            has_crashed = took_it and (is_root or moment.signal in CRASH_SIGNALS)
            is_the_end = is_root and moment.syscall == "exit_group"
            on_cpu = (1, 0) if moment.cpu is None else (0, moment.cpu)
            is_known_program = bool(
                self._process_table.process_images[moment.process_image].command
            )
            order = (not has_crashed, not is_the_end, *on_cpu, not is_root, not is_known_program)
            return *order, moment.syscall != "exit_group", moment.tid

        moments = (
            each._replace(signal=fatal_signals.get(each.process_image))
            for each in self._moments
            if each.process_image in wanted or each.ending == Ending.STILL_RUNNING
        )
        return sorted(moments, key=rank)

    def _is_root(self, process_image: int) -> bool:
        machine, known = (
            self._process_table.machine,
            self._process_table.process_images[process_image],
        )
        return known.process == machine.program if machine else known.parent is None


def _in_user_mode(moment: ThreadEnd) -> ThreadEnd:
    """Every task ends in the same kernel functions, which only hide where it was."""
    functions = [frame[2] for frame in moment.frames]
    traps = (depth for depth, each in enumerate(functions) if 0 < each < STAND_INS)
    return moment._replace(frames=moment.frames[: next(traps, None)])
