"""What a recording holds, in brief. It is worked out once and stored at the file's end."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from emutrace import arch, syscalls
from emutrace.analysis.profile import FunctionCost, costs
from emutrace.analysis.stacks import CRASH_SIGNALS
from emutrace.replay.engine import Engine, Options
from emutrace.replay.layouts import NO_SYSCALL, Ending
from emutrace.replay.playback import Playback, Progress
from emutrace.store.reader import RecordingReader
from emutrace.store.roster import Roster

HOTTEST = 5


@dataclass(frozen=True)
class Thread:
    tid: int
    name: str
    instructions: int


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int | None
    command: tuple[str, ...]  # After its last exec.
    arch: str
    threads: tuple[Thread, ...]


@dataclass(frozen=True)
class Overview:
    instructions: int
    uncertain_instructions: int  # Of those, how many a killed thread may not have reached.
    start: int  # On the time axis.
    end: int
    guessed_frames: int
    gaps: int
    exact_stacks: bool  # Every thread had its stack pointer recorded.
    processes: tuple[Process, ...]
    hottest: tuple[FunctionCost, ...]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Overview":
        processes = tuple(
            replace(
                Process(**each),
                command=tuple(each["command"]),
                threads=tuple(Thread(**thread) for thread in each["threads"]),
            )
            for each in stored["processes"]
        )
        hottest = tuple(FunctionCost(**each) for each in stored["hottest"])
        return replace(cls(**stored), processes=processes, hottest=hottest)


class Census:
    """Gathers threads as they end."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._threads: dict[int, dict[int, tuple[int, int]]] = {}  # By process and tid.
        self._start: int | None = None
        self._last_moments: list[dict[str, Any]] = []
        self._scopes_left: set[int] = set()  # Of their own will.

    def collect(self, engine: Engine) -> None:
        ends = engine.take("thread_ends")
        stacks = engine.take("thread_stacks") if len(ends) else ends
        for row in ends.tolist():
            start, _, instructions, _, scope_id, pid, tid, ending, number, at, depth = row
            scope = self._roster.scopes.get(scope_id)
            if scope is None:
                continue
            threads = self._threads.setdefault(scope.process, {})
            threads[tid] = (scope_id, threads.get(tid, (0, 0))[1] + instructions)
            self._start = start if self._start is None else min(start, self._start)
            syscall = (
                None if number == NO_SYSCALL else syscalls.name(arch.by_name(scope.arch), number)
            )
            has_left = syscall in ("exit", "exit_group", "execve", "execveat")
            if has_left and syscall != "exit":
                self._scopes_left.add(scope_id)
            is_programs_end = scope.parent is None and syscall == "exit_group"
            if is_programs_end or not has_left or ending == Ending.STILL_RUNNING:
                frames = stacks[at : at + depth].tolist()
                moment = {"scope": scope_id, "pid": pid, "tid": tid, "ending": ending}
                self._last_moments.append({**moment, "syscall": syscall, "frames": frames})

    def final_stacks(self, fatal_signals: Mapping[int, int]) -> list[dict[str, Any]]:
        """Give the threads that were there at the program's end, or when a process was killed.

        Who crashed comes first. `fatal_signals` has, by scope, those that are known.
        """
        # An exec ends the other threads, but the process lives on.
        latest = {scope.id for scope in self._roster.latest_scopes().values()}
        roots = {scope for scope in latest if self._roster.scopes[scope].parent is None}
        wanted = roots | latest - self._scopes_left

        def rank(moment: dict[str, Any]) -> tuple[int, ...]:
            is_root, took_it = moment["scope"] in roots, moment["ending"] == Ending.ENDED_BY_SIGNAL
            has_crashed = took_it and (is_root or moment["signal"] in CRASH_SIGNALS)
            return not has_crashed, not is_root, moment["syscall"] != "exit_group", moment["tid"]

        moments = (
            {**each, "signal": fatal_signals.get(each["scope"])}
            for each in self._last_moments
            if each["scope"] in wanted or each["ending"] == Ending.STILL_RUNNING
        )
        return sorted(moments, key=rank)

    def overview(self, engine: Engine) -> Overview:
        """The engine must have finished."""
        totals = engine.totals()
        return Overview(
            instructions=totals.instructions,
            uncertain_instructions=totals.uncertain_instructions,
            start=self._start or 0,
            end=totals.time,
            guessed_frames=totals.guessed_frames,
            gaps=totals.gaps,
            exact_stacks=not totals.blind_threads,
            processes=tuple(self._processes()),
            hottest=tuple(costs(engine, limit=HOTTEST)),
        )

    def _processes(self) -> list[Process]:
        latest = self._roster.latest_scopes()
        processes = []
        for process, threads in sorted(self._threads.items()):
            scope = latest[process]
            listed = tuple(
                Thread(tid, self._roster.thread_name(where, tid), instructions)
                for tid, (where, instructions) in sorted(threads.items())
            )
            processes.append(Process(scope.pid, scope.parent, scope.command, scope.arch, listed))
        return processes


def take_census(reader: RecordingReader, progress: Progress | None) -> tuple[Census, Engine]:
    playback, census = Playback(reader, Options()), Census(reader.roster)
    for _ in playback.steps(progress):
        census.collect(playback.engine)
    return census, playback.engine
