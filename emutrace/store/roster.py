"""Who ran: the programs of each process, and the names of threads."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any


@dataclass(frozen=True)
class Scope:
    """One process between two execs."""

    id: int
    pid: int
    process: int  # The id of the process's first scope; pids may be reused.
    parent: int | None  # The pid of the process that forked it.
    command: tuple[str, ...]  # Empty for a kernel's own tasks, and those older than the trace.
    arch: str


@dataclass(frozen=True)
class Probe:
    """A kernel function whose calls are events."""

    kind: str  # "irq", "softirq" or "io_uring".
    name: str | None = None  # Unless its values hold one.
    number: int = 0


@dataclass(frozen=True)
class MachineFacts:
    release: str | None = None  # Of its Linux, if one was recognized.
    probes: dict[int, Probe] = field(default_factory=dict)  # By hook.
    io_uring_operations: dict[int, str] = field(default_factory=dict)
    program: int | None = None  # The first scope of the process that `vm` was asked to run.


@dataclass
class Roster:
    scopes: dict[int, Scope] = field(default_factory=dict)
    thread_names: dict[tuple[int, int], str] = field(default_factory=dict)
    machine: MachineFacts | None = None  # None in user mode.
    unsaved: list[dict[str, Any]] = field(default_factory=list)

    def add_scope(self, scope: Scope) -> None:
        self.scopes[scope.id] = scope
        self.unsaved.append({"scope": asdict(scope)})

    def name_thread(self, scope: int, tid: int, name: str) -> None:
        if self.thread_names.get((scope, tid)) != name:
            self.thread_names[scope, tid] = name
            self.unsaved.append({"thread": [scope, tid, name]})

    def describe_machine(self, **facts: Any) -> None:
        self.machine = replace(self.machine or MachineFacts(), **facts)
        self.unsaved.append({"machine": asdict(self.machine)})

    def load(self, notes: list[dict[str, Any]]) -> None:
        for note in notes:
            if scope := note.get("scope"):
                self.scopes[scope["id"]] = Scope(**{**scope, "command": tuple(scope["command"])})
            elif thread := note.get("thread"):
                self.thread_names[thread[0], thread[1]] = thread[2]
            elif machine := note.get("machine"):
                self.machine = replace(
                    MachineFacts(**machine),
                    probes={int(n): Probe(**each) for n, each in machine["probes"].items()},
                    io_uring_operations={
                        int(n): name for n, name in machine["io_uring_operations"].items()
                    },
                )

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
        return {scope.process: scope for scope in self.scopes.values()}
