"""Who ran: the programs of each process, and the names of threads."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from emutrace import arch
from emutrace.limits import MOST_SCOPES
from emutrace.store.facts import ArchName
from emutrace.store.shapes import ScopeId, Word


@dataclass(frozen=True)
class Scope:
    """One process between two execs."""

    id: ScopeId
    pid: Word
    process: ScopeId  # The id of the process's first scope; pids may be reused.
    parent: Word | None  # The pid of the process that forked it.
    command: tuple[str, ...]  # Empty for a kernel's own tasks, and those older than the trace.
    arch: ArchName


@dataclass(frozen=True)
class Probe:
    """A kernel function whose calls are events."""

    kind: str  # "irq", "softirq" or "io_uring".
    name: str | None = None  # Unless its values hold one.
    number: Word = 0


@dataclass(frozen=True)
class MachineFacts:
    release: str | None = None  # Of its Linux, if one was recognized.
    probes: dict[int, Probe] = field(default_factory=dict)  # By hook.
    io_uring_operations: dict[int, str] = field(default_factory=dict)
    program: int | None = None  # The first scope of the process that `vm` was asked to run.


@dataclass(frozen=True)
class Note:
    """One change to a roster."""

    scope: Scope | None = None
    thread: tuple[Word, Word, str] | None = None  # A scope, a tid and a name.
    machine: MachineFacts | None = None


def check_scope(scope: int) -> None:
    """Some tables have a row for each id up to the highest."""
    if scope >= MOST_SCOPES:
        raise ValueError("no such scope was given out")


class _Scopes(dict[int, Scope]):
    def __missing__(self, scope: int) -> Scope:
        """Events may name a scope whose note was lost. What it ran is still worth showing."""
        guest = next((known.arch for known in self.values()), arch.ALL[0].name)
        return Scope(scope, 0, scope, None, (), guest)


@dataclass
class Roster:
    scopes: dict[int, Scope] = field(default_factory=_Scopes)
    thread_names: dict[tuple[int, int], str] = field(default_factory=dict)
    machine: MachineFacts | None = None  # None in user mode.
    unsaved: list[dict[str, Any]] = field(default_factory=list)
    hide: Callable[[str], str] = str  # Takes secrets out of a command's words.

    def add_scope(self, scope: Scope) -> None:
        check_scope(scope.id)
        scope = replace(scope, command=tuple(map(self.hide, scope.command)))
        self.scopes[scope.id] = scope
        self.unsaved.append({"scope": asdict(scope)})

    def name_thread(self, scope: int, tid: int, name: str) -> None:
        if self.thread_names.get((scope, tid)) != name:
            self.thread_names[scope, tid] = name
            self.unsaved.append({"thread": [scope, tid, name]})

    def describe_machine(self, **facts: Any) -> None:
        self.machine = replace(self.machine or MachineFacts(), **facts)
        self.unsaved.append({"machine": asdict(self.machine)})

    def load(self, notes: list[Note]) -> None:
        for note in notes:
            if note.scope:
                self.scopes[note.scope.id] = note.scope
            if note.thread:
                self.thread_names[note.thread[:2]] = note.thread[2]
            self.machine = note.machine or self.machine

    def thread_name(self, scope: int, tid: int) -> str:
        """Give the name that the thread chose, or else its program's."""
        return self.thread_names.get((scope, tid)) or self.program_name(scope)

    def program_name(self, scope: int) -> str:
        name = self.command(scope)[0]
        return PurePosixPath(name).name if self.scopes[scope].command else name

    def command(self, scope: int) -> tuple[str, ...]:
        pid = self.scopes[scope].pid
        return self.scopes[scope].command or (self.thread_names.get((scope, pid), f"task {pid}"),)

    def latest_scopes(self) -> dict[int, Scope]:
        """Give the last program of each process."""
        return _Scopes({scope.process: scope for scope in self.scopes.values()})
