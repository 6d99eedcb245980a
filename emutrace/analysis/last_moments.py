"""Chooses the threads whose last stacks are worth keeping: at a crash, or at the end."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from emutrace.analysis.stacks import CRASH_SIGNALS, RawFrame
from emutrace.replay.layouts import Ending
from emutrace.store.code import STAND_INS
from emutrace.store.roster import Roster

MOST_KEPT, MOST_FRAMES_KEPT = 1 << 16, 1 << 23  # As many as may be alive at once.
LEAVING = ("exit", "exit_group", "execve", "execveat")


class Moment(NamedTuple):
    scope: int
    pid: int
    tid: int
    ending: int
    syscall: str | None
    cpu: int | None
    frames: Sequence[RawFrame]
    signal: int | None = None


class LastMoments:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._moments, self._frames = deque[Moment](), 0
        self._scopes_left: set[int] = set()  # Of their own will.

    def add(self, moment: Moment) -> None:
        if moment.ending == Ending.ENDED_BY_GAP:
            return
        has_left = moment.syscall in LEAVING
        if has_left and moment.syscall != "exit":
            self._scopes_left.add(moment.scope)
        is_programs_end = self._is_root(moment.scope) and moment.syscall == "exit_group"
        if moment.ending == Ending.STILL_RUNNING:
            self._keep(moment)
        elif not self._roster.machine:
            if is_programs_end or not has_left:
                self._keep(moment)
        elif is_programs_end or moment.ending == Ending.ENDED_BY_SIGNAL:
            self._keep(_in_user_mode(moment))

    def _keep(self, moment: Moment) -> None:
        self._moments.append(moment)
        self._frames += len(moment.frames)
        while len(self._moments) > MOST_KEPT or self._frames > MOST_FRAMES_KEPT:
            self._frames -= len(self._moments.popleft().frames)

    def ranked(self, fatal_signals: Mapping[int, int]) -> list[Moment]:
        """Give the threads that were there at the program's end, or when a process was killed.

        Who crashed comes first. `fatal_signals` has, by scope, those that are known.
        """
        # An exec ends the other threads, but the process lives on.
        latest = {scope.id for scope in self._roster.latest_scopes().values()}
        roots = set(filter(self._is_root, latest))
        wanted = roots | latest - self._scopes_left

        def rank(moment: Moment) -> tuple[int, ...]:
            is_root, took_it = moment.scope in roots, moment.ending == Ending.ENDED_BY_SIGNAL
            has_crashed = took_it and (is_root or moment.signal in CRASH_SIGNALS)
            is_the_end = is_root and moment.syscall == "exit_group"
            on_cpu = (1, 0) if moment.cpu is None else (0, moment.cpu)
            is_known_program = bool(self._roster.scopes[moment.scope].command)
            order = (not has_crashed, not is_the_end, *on_cpu, not is_root, not is_known_program)
            return *order, moment.syscall != "exit_group", moment.tid

        moments = (
            each._replace(signal=fatal_signals.get(each.scope))
            for each in self._moments
            if each.scope in wanted or each.ending == Ending.STILL_RUNNING
        )
        return sorted(moments, key=rank)

    def _is_root(self, scope: int) -> bool:
        machine, known = self._roster.machine, self._roster.scopes[scope]
        return known.process == machine.program if machine else known.parent is None


def _in_user_mode(moment: Moment) -> Moment:
    """Every task ends in the same kernel functions, which only hide where it was."""
    functions = [frame[2] for frame in moment.frames]
    traps = (depth for depth, each in enumerate(functions) if 0 < each < STAND_INS)
    return moment._replace(frames=moment.frames[: next(traps, None)])
