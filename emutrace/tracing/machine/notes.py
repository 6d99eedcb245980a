"""Acts on the notes of the plugin in a whole machine."""

import re

from emutrace import wire
from emutrace.arch import Arch
from emutrace.store.roster import Scope
from emutrace.syscalls.tables import narrow_of
from emutrace.text import from_guest
from emutrace.tracing.codebook import Translation
from emutrace.tracing.machine.naming import Naming, Software
from emutrace.tracing.session import Session
from emutrace.wire import Kind, Origin

BLOCK_SCOPE = 1
# What init and the plugin say. A program's own events come this way too, but are in its syscalls.
OUR_MESSAGES = re.compile(r"start|panic|timeout|no-ports|no-room|no-memory|drained|exit/\d{1,3}")
FILE_MESSAGE = re.compile(r"(read|emptied|input)/(\d+ \d+)")  # With its device and inode.


def message_in(payload: bytes) -> tuple[int, str]:
    """Give the scope that sent it, and its text."""
    (scope,) = wire.BARE_NOTE.unpack_from(payload)
    return scope, from_guest(payload[wire.BARE_NOTE.size :].rstrip(b"\0"))


def messages_in(notes: bytes) -> list[str]:
    texts = (message_in(each)[1] for kind, _, each in wire.records(notes) if kind == Kind.MESSAGE)
    return list(filter(OUR_MESSAGES.fullmatch, texts))


class MachineNotes:
    def __init__(self, session: Session, arch: Arch, software: Software) -> None:
        self._arch, self._drain, self._roster = arch, session.drain, session.roster
        self.naming = Naming(session, arch, software)
        self.messages: dict[str, int] = {}  # Each with the scope that first sent it.
        self.fatal_signals: dict[int, int] = {}  # By scope.
        self.files: dict[str, bool] = {}  # Whether each was read with its first contents.

    def read(self, notes: bytes) -> None:
        try:
            for kind, detail, payload in wire.records(notes):
                self._read_note(kind, detail, payload)
        except wire.NONSENSE:
            self._drain.report_damage()
        self._drain.set_ids(BLOCK_SCOPE, self.naming.ids)

    def signal_that_ended(self, process: int | None) -> int | None:
        last = self._roster.latest_scopes().get(process or 0)
        return self.fatal_signals.get(last.id) if last else None

    def _read_note(self, kind: int, detail: int, payload: bytes) -> None:
        if kind == Kind.BLOCK:
            _, address, count = wire.BLOCK_NOTE.unpack_from(payload)
            self.naming.on_block(
                Translation(address, count, detail, payload[wire.BLOCK_NOTE.size :])
            )
        elif kind == Kind.ALIAS:
            _, page, first_id = wire.ALIAS_NOTE.unpack(payload)
            self.naming.on_alias(first_id, page)
        elif kind == Kind.PAGE:
            _, address = wire.PAGE_NOTE.unpack_from(payload)
            self.naming.on_page(address, payload[wire.PAGE_NOTE.size :])
        elif kind == Kind.QUESTION:
            _, address = wire.PAGE_NOTE.unpack_from(payload)
            self.naming.on_question(address, payload[wire.PAGE_NOTE.size :][:detail])
            self._drain.answer()
        elif kind == Kind.SCOPE:
            origin, padding = Origin(detail & 3), detail >> 2 & 3
            words = payload[wire.SCOPE_NOTE.size : len(payload) - padding].removesuffix(b"\0")
            command = tuple(from_guest(words).split("\0")) if words else ()
            arch = narrow_of(self._arch) if detail & wire.SCOPE_IS_NARROW else self._arch
            self._on_scope(arch, origin, command, *wire.SCOPE_NOTE.unpack_from(payload))
        elif kind == Kind.NAME:
            scope, tid, name = wire.NAME_NOTE.unpack(payload)
            self._roster.name_thread(scope, tid, from_guest(name.partition(b"\0")[0]))
        elif kind == Kind.DEATH:
            (scope,) = wire.BARE_NOTE.unpack(payload)
            self.fatal_signals.setdefault(scope, detail)
        elif kind == Kind.MESSAGE:
            self._on_message(*message_in(payload))

    def _on_message(self, scope: int, text: str) -> None:
        if text == "start" and text not in self.messages:
            known = self._roster.scopes.get(scope)
            self._roster.describe_machine(program=known.process if known else scope)
        if OUR_MESSAGES.fullmatch(text):
            self.messages.setdefault(text, scope)
        elif (found := FILE_MESSAGE.fullmatch(text)) and found[1] == "input":
            self.messages.setdefault(found[1], scope)
        elif found:
            self.files.setdefault(found[2], found[1] == "read")

    def _on_scope(
        self,
        arch: Arch,
        origin: Origin,
        command: tuple[str, ...],
        scope: int,
        source: int,
        pid: int,
    ) -> None:
        if scope in self._roster.scopes:
            return  # Another of its threads has appeared.
        process, parent, before = scope, None, self._roster.scopes.get(source)
        if before and origin == Origin.EXECED:
            process, parent = before.process, before.parent
        elif before:
            parent, command = before.pid, before.command if origin == Origin.FORKED else ()
        self._roster.add_scope(Scope(scope, pid, process, parent, command, arch.name))
