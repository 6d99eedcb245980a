"""Who ran: the programs of each process, and the names of threads."""

from dataclasses import asdict, dataclass, field
from pathlib import PurePosixPath
from typing import Any


@dataclass(frozen=True)
class Scope:
    """One process between two execs."""

    id: int
    pid: int
    process: int  # The id of the process's first scope; pids may be reused.
    parent: int | None  # The pid of the process that forked it.
    command: tuple[str, ...]
    arch: str


@dataclass
class Roster:
    scopes: dict[int, Scope] = field(default_factory=dict)
    thread_names: dict[tuple[int, int], str] = field(default_factory=dict)
    unsaved: list[dict[str, Any]] = field(default_factory=list)

    def add_scope(self, scope: Scope) -> None:
        self.scopes[scope.id] = scope
        self.unsaved.append({"scope": asdict(scope)})

    def name_thread(self, scope: int, tid: int, name: str) -> None:
        if self.thread_names.get((scope, tid)) != name:
            self.thread_names[scope, tid] = name
            self.unsaved.append({"thread": [scope, tid, name]})

    def load(self, notes: list[dict[str, Any]]) -> None:
        for note in notes:
            if scope := note.get("scope"):
                self.scopes[scope["id"]] = Scope(**{**scope, "command": tuple(scope["command"])})
            elif thread := note.get("thread"):
                self.thread_names[thread[0], thread[1]] = thread[2]

    def thread_name(self, scope: int, tid: int) -> str:
        """Give the name that the thread chose, or else its program's."""
        return self.thread_names.get((scope, tid)) or self.program_name(scope)

    def program_name(self, scope: int) -> str:
        return PurePosixPath(self.scopes[scope].command[0]).name

    def latest_scopes(self) -> dict[int, Scope]:
        """Give the last program of each process."""
        return {scope.process: scope for scope in self.scopes.values()}
