"""Acts on the notes of the plugin in a whole machine."""

import re
from collections.abc import Callable

from emutrace.arch import Arch
from emutrace.base import c
from emutrace.base.c import ProcessImageOrigin, RecordKind
from emutrace.base.text import from_guest
from emutrace.capture.block_table import Translation
from emutrace.capture.session import Session
from emutrace.format import wire
from emutrace.format.processes import ProcessImage
from emutrace.syscalls.tables import narrow_of
from emutrace.vm.naming.software import Naming, Software

BLOCK_PROCESS_IMAGE = 1
# What init and the plugin say. A program's own events come this way too, but are in its syscalls.
OUR_MESSAGES = re.compile(r"start|panic|timeout|no-ports|no-room|no-memory|drained|exit/\d{1,3}")
FILE_MESSAGE = re.compile(r"(read|emptied|input)/(\d+ \d+)")  # With its device and inode.


def message_in(payload: bytes) -> tuple[int, str]:
    """Give the process image that sent it, and its text."""
    note, text = c.Note.split(payload)
    return note.process_image, from_guest(text.rstrip(b"\0"))


def messages_in(notes: bytes) -> list[str]:
    texts = (
        message_in(each)[1] for kind, _, each in wire.records(notes) if kind == RecordKind.MESSAGE
    )
    return list(filter(OUR_MESSAGES.fullmatch, texts))


class MachineNotes:
    def __init__(self, session: Session, arch: Arch, software: Software) -> None:
        self._arch, self._drain, self._process_table = arch, session.drain, session.process_table
        self.naming = Naming(session, arch, software)
        self.messages: dict[str, int] = {}  # Each with the process image that first sent it.
        self.fatal_signals: dict[int, int] = {}  # By process image.
        self.files: dict[str, bool] = {}  # Whether each was read with its first contents.
        self.on_read: Callable[[str], None] = lambda inode: None  # Told of each that was.

    def read(self, notes: bytes) -> None:
        try:
            for kind, detail, payload in wire.records(notes):
                self._read_note(kind, detail, payload)
        except wire.NONSENSE:
            self._drain.report_damage()
        self._drain.set_ids(BLOCK_PROCESS_IMAGE, self.naming.ids)

    def signal_that_ended(self, process: int | None) -> int | None:
        last = self._process_table.latest_process_images().get(process or 0)
        return self.fatal_signals.get(last.id) if last else None

    def _read_note(self, kind: int, detail: int, payload: bytes) -> None:
        if kind == RecordKind.BLOCK:
            _, _, address, count = wire.BLOCK_NOTE.unpack_from(payload)
            self.naming.on_block(
                Translation(address, count, detail, payload[wire.BLOCK_NOTE.size :])
            )
        elif kind == RecordKind.ALIAS:
            alias = c.AliasNote.unpack(payload)
            self.naming.on_alias(alias.block, alias.page)
        elif kind == RecordKind.PAGE:
            page, data = c.PageNote.split(payload)
            self.naming.on_page(page.address, data)
        elif kind == RecordKind.QUESTION:
            page, data = c.PageNote.split(payload)
            self.naming.on_question(page.address, data[:detail])
            self._drain.answer()
        elif kind == RecordKind.PROCESS_IMAGE:
            self._on_process_image(detail, *c.ProcessImageNote.split(payload))
        elif kind == RecordKind.NAME:
            named = c.NameNote.unpack(payload)
            process_image = named.note.process_image
            self._process_table.name_thread(process_image, named.tid, from_guest(named.name))
        elif kind == RecordKind.DEATH:
            self.fatal_signals.setdefault(c.Note.unpack(payload).process_image, detail)
        elif kind == RecordKind.FAULT:
            self._process_table.note_fault(payload)
        elif kind == RecordKind.MESSAGE:
            self._on_message(*message_in(payload))

    def _on_message(self, process_image: int, text: str) -> None:
        if text == "start" and text not in self.messages:
            known = self._process_table.process_images.get(process_image)
            self._process_table.describe_machine(program=known.process if known else process_image)
        if OUR_MESSAGES.fullmatch(text):
            self.messages.setdefault(text, process_image)
        elif (found := FILE_MESSAGE.fullmatch(text)) and found[1] == "input":
            self.messages.setdefault(found[1], process_image)
        elif found and found[2] not in self.files:
            self.files[found[2]] = found[1] == "read"
            if self.files[found[2]]:
                self.on_read(found[2])

    def _on_process_image(self, detail: int, new: c.ProcessImageNote, rest: bytes) -> None:
        process_image, known = new.note.process_image, self._process_table.process_images
        if process_image in known:
            return  # Another of its threads has appeared.
        origin, padding = detail & 3, detail >> 2 & 3
        words = rest[: len(rest) - padding].removesuffix(b"\0")
        command = tuple(from_guest(words).split("\0")) if words else ()
        arch = narrow_of(self._arch) if detail & c.PROCESS_IMAGE_IS_NARROW else self._arch
        process, parent, before = process_image, None, known.get(new.parent)
        if before and origin == ProcessImageOrigin.EXECED:
            process, parent = before.process, before.parent
        elif before:
            parent = before.pid
            command = before.command if origin == ProcessImageOrigin.FORKED else ()
        self._process_table.add_process_image(
            ProcessImage(process_image, new.pid, process, parent, command, arch.name)
        )
