"""What a recording holds, in brief. It is worked out once and stored at the file's end."""

import hashlib
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

from emutrace import arch, syscalls
from emutrace.analysis.profile import FunctionCost, costs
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
    fingerprint: str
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
    """Gathers threads as they end. The engine must be computing fingerprints."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._threads: dict[int, dict[int, tuple[int, int]]] = {}  # By process and tid.
        self._hashes: list[int] = []
        self._start: int | None = None
        self._last_moments: list[dict[str, Any]] = []

    def collect(self, engine: Engine) -> None:
        ends = engine.take("thread_ends")
        stacks = engine.take("thread_stacks") if len(ends) else ends
        for row in ends.tolist():
            start, _, instructions, fingerprint, scope_id, pid, tid, ending, number, at, depth = row
            scope = self._roster.scopes.get(scope_id)
            if scope is None:
                continue
            threads = self._threads.setdefault(scope.process, {})
            threads[tid] = (scope_id, threads.get(tid, (0, 0))[1] + instructions)
            self._hashes.append(fingerprint)
            self._start = start if self._start is None else min(start, self._start)
            syscall = (
                None if number == NO_SYSCALL else syscalls.name(arch.by_name(scope.arch), number)
            )
            has_left = syscall in ("exit", "exit_group", "execve", "execveat")
            is_programs_end = scope.parent is None and syscall == "exit_group"
            if is_programs_end or not has_left or ending == Ending.STILL_RUNNING:
                frames = stacks[at : at + depth].tolist()
                moment = {"scope": scope_id, "pid": pid, "tid": tid, "ending": ending}
                self._last_moments.append({**moment, "syscall": syscall, "frames": frames})

    def final_stacks(self, killed_scopes: Container[int] = ()) -> list[dict[str, Any]]:
        """Give the threads that were there at a crash, or at the end; who crashed comes first."""
        moments = self._last_moments
        crashed = {each["scope"] for each in moments if each["ending"] == Ending.ENDED_BY_SIGNAL}

        def is_root(moment: dict[str, Any]) -> bool:
            return self._roster.scopes[moment["scope"]].parent is None

        return sorted(
            (
                each
                for each in moments
                if is_root(each)
                or each["scope"] in crashed
                or each["ending"] == Ending.STILL_RUNNING
                or each["scope"] in killed_scopes
            ),
            key=lambda each: (
                each["ending"] != Ending.ENDED_BY_SIGNAL,
                not is_root(each),
                each["syscall"] != "exit_group",
                each["tid"],
            ),
        )

    def overview(self, engine: Engine) -> Overview:
        """The engine must have finished."""
        totals = engine.totals()
        hashes = b"".join(each.to_bytes(8, "little") for each in sorted(self._hashes))
        return Overview(
            instructions=totals.instructions,
            uncertain_instructions=totals.uncertain_instructions,
            start=self._start or 0,
            end=totals.time,
            guessed_frames=totals.guessed_frames,
            gaps=totals.gaps,
            exact_stacks=not totals.blind_threads,
            fingerprint=hashlib.blake2b(hashes, digest_size=8).hexdigest(),
            processes=tuple(self._processes()),
            hottest=tuple(costs(engine, HOTTEST)),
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
    playback, census = Playback(reader, Options(fingerprint=True)), Census(reader.roster)
    for _ in playback.steps(progress):
        census.collect(playback.engine)
    return census, playback.engine
