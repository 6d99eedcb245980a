"""Acts on the plugin's notes: follows processes, their mappings, their blocks and their execs."""

import signal
from dataclasses import dataclass, replace

from emutrace import wire
from emutrace.record.drain import Drain
from emutrace.store.roster import Roster, Scope, check_scope
from emutrace.text import from_guest
from emutrace.tracing import host_processes
from emutrace.tracing.codebook import Translation
from emutrace.tracing.execs import Execs, Image
from emutrace.tracing.process_code import CodeOrigins, ProcessCode
from emutrace.tracing.shortfalls import Shortfalls
from emutrace.wire import Kind

OFFER = (Kind.FILE, wire.FileStep.OFFERED)


@dataclass
class _LiveScope:
    image: Image
    code: ProcessCode
    pid: int = 0  # Unknown until a forked child reports.


class Processes:
    def __init__(self, drain: Drain, execs: Execs, roster: Roster, origins: CodeOrigins) -> None:
        self._drain, self._execs, self._roster = drain, execs, roster
        self._origins = origins
        self._scopes: dict[int, _LiveScope] = {}
        self._latest: dict[int, int] = {}  # The scope of each pid.
        self._gone: list[int] = []
        self.has_requests = False  # To start or stop the recording.
        self.shortfalls = Shortfalls()
        self.fatal_signals: dict[int, int] = {}  # By scope, where QEMU or we sent one.

    def read_notes(self, notes: bytes) -> None:
        changed = set()
        # A guest waits on each offer of a file, and can run on while we name its blocks.
        for kind, detail, payload in sorted(wire.records(notes), key=lambda n: n[:2] != OFFER):
            try:
                changed.add(self._read_note(kind, detail, payload))
            except wire.NONSENSE:
                self._drain.report_damage()
                break
        for scope in changed & self._scopes.keys():
            self._drain.set_ids(scope, self._scopes[scope].code.ids)

    def kill_all(self, first: int | None) -> None:
        """`first` is the program's pid, if it has not been waited for."""
        attached = host_processes.users_of(self._drain.status().arena_id, self._latest)
        doomed = [*filter(None, [first]), *attached, *self._execs.running()]
        for scope in filter(self._drain.has_threads, self._latest.values()):
            self.fatal_signals.setdefault(scope, signal.SIGKILL.value)
        host_processes.kill_trees(doomed)

    def forget_the_dead(self) -> None:
        """Call between rounds. A scope goes one call after its end, when its rings are empty."""
        for scope in self._gone:
            if not self._drain.has_threads(scope):
                self._drain.forget(scope)
                self._scopes[scope].code.close()
                pid = self._scopes.pop(scope).pid
                if self._latest.get(pid) == scope:
                    del self._latest[pid]
        self._gone = [
            scope
            for scope, live in self._scopes.items()
            if live.pid
            and (self._latest.get(live.pid) != scope or not host_processes.is_running(live.pid))
        ]
        self._origins.release_all_but(live.code for live in self._scopes.values())

    def _read_note(self, kind: int, detail: int, payload: bytes) -> int:
        if kind == Kind.BLOCK:
            scope, address, count = wire.BLOCK_NOTE.unpack_from(payload)
            block = Translation(address, count, detail, payload[wire.BLOCK_NOTE.size :])
            self._scopes[scope].code.on_block(block)
        elif kind in (Kind.MAP, Kind.PAGE, Kind.JIT):
            (scope,) = wire.BARE_NOTE.unpack_from(payload)
            self._scopes[scope].code.on_note(kind, detail, payload)
        elif kind == Kind.FILE:
            (scope,) = wire.BARE_NOTE.unpack_from(payload)
            self._origins.files.on_note(detail, payload)
        elif kind == Kind.SCOPE:
            scope, parent, pid = wire.SCOPE_NOTE.unpack(payload)
            self._on_scope(scope, parent, pid)
        elif kind == Kind.DEATH:
            (scope,) = wire.BARE_NOTE.unpack(payload)
            self.fatal_signals[self._roster.scopes[scope].id] = detail
        elif kind == Kind.SHORTFALL:
            (scope,) = wire.BARE_NOTE.unpack_from(payload)
            arch, name = self._scopes[scope].image.program.arch, self._roster.program_name(scope)
            self.shortfalls.add(detail, payload[wire.BARE_NOTE.size :], arch, name)
        elif kind == Kind.MESSAGE:
            (scope,) = wire.BARE_NOTE.unpack(payload)
            self.has_requests = True
        elif kind == Kind.NAME:
            scope, tid, name = wire.NAME_NOTE.unpack(payload)
            self._roster.name_thread(
                self._roster.scopes[scope].id, tid, from_guest(name.partition(b"\0")[0])
            )
        else:
            scope = self._execs.read_note(detail, payload)
        return int(scope)

    def _begin_scope(self, scope: int, image: Image) -> None:
        code = ProcessCode(self._origins, image.program.arch, image.sysroot, scope)
        self._scopes[scope] = _LiveScope(image, code)

    def _on_scope(self, scope: int, parent_scope: int, pid: int) -> None:
        check_scope(scope)
        if not pid:
            old = self._scopes[parent_scope]
            self._scopes[scope] = replace(old, pid=0, code=old.code.fork(scope))
            return
        parent: int | None
        if parent_scope:
            process, parent = scope, self._roster.scopes[parent_scope].pid
        elif scope in self._execs.arrivals:
            previous, image = self._execs.arrivals.pop(scope)
            self._begin_scope(scope, image)
            if previous in self._scopes:
                self._scopes[previous].code.close()
            before = self._roster.scopes[previous]
            process, parent = before.process, before.parent
        else:
            self._begin_scope(scope, self._execs.first_image)
            process, parent = scope, None
        self._scopes[scope].pid, self._latest[pid] = pid, scope
        self._scopes[scope].code.history.pid = pid
        program = self._scopes[scope].image.program
        self._roster.add_scope(
            Scope(scope, pid, process, parent, program.shown_argv, program.arch.name)
        )
