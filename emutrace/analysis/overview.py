"""What a recording holds, in brief. It is worked out once and stored at the file's end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from emutrace.analysis.last_moments import LastMoments, Moment
from emutrace.analysis.profile import FunctionCost, by_space, costs
from emutrace.analysis.values import syscall_name
from emutrace.replay.engine import Engine, Options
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
    spaces: dict[str, int] = field(default_factory=dict)  # Instructions: "user", "kernel", ...
    context_switches: int = 0  # Of a machine's kernel.


class Census:
    """Gathers threads as they end, from an engine with the option `thread_stacks`."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._threads: dict[int, dict[int, tuple[int, int]]] = {}  # By process and tid.
        self._start: int | None = None
        self._last_moments = LastMoments(roster)

    def collect(self, engine: Engine) -> None:
        ends = engine.take("thread_ends")
        stacks = engine.take("thread_stacks") if len(ends) else ends
        for row in ends.tolist():
            start, _, instructions, _, scope_id, pid, tid, ending, number, at, depth, cpu = row
            scope = self._roster.scopes.get(scope_id)
            if scope is None:
                continue
            threads = self._threads.setdefault(scope.process, {})
            threads[tid] = (scope_id, threads.get(tid, (0, 0))[1] + instructions)
            self._start = start if self._start is None else min(start, self._start)
            syscall = syscall_name(self._roster, scope_id, number)
            frames, place = stacks[at : at + depth].tolist(), cpu - 1 if cpu else None
            self._last_moments.add(Moment(scope_id, pid, tid, ending, syscall, place, frames))

    def take_last_moments_of(self, other: "Census") -> None:
        self._last_moments = other._last_moments

    def final_stacks(self, fatal_signals: Mapping[int, int]) -> list[dict[str, Any]]:
        return [each._asdict() for each in self._last_moments.ranked(fatal_signals)]

    def overview(self, engine: Engine) -> Overview:
        """The engine must have finished."""
        totals, functions = engine.totals(), costs(engine)
        return Overview(
            instructions=totals.instructions,
            uncertain_instructions=totals.uncertain_instructions,
            start=self._start or 0,
            end=totals.time,
            guessed_frames=totals.guessed_frames,
            gaps=totals.gaps,
            exact_stacks=not totals.blind_threads,
            processes=tuple(self._processes()),
            hottest=tuple(functions[:HOTTEST]),
            spaces=by_space(functions),
            context_switches=totals.switches,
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
            command = self._roster.command(scope.id)
            processes.append(Process(scope.pid, scope.parent, command, scope.arch, listed))
        return processes


def take_census(reader: RecordingReader, progress: Progress | None) -> tuple[Census, Engine]:
    playback, census = Playback(reader, Options(thread_stacks=True)), Census(reader.roster)
    for _ in playback.steps(progress):
        census.collect(playback.engine)
    return census, playback.engine
