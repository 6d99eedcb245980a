"""Acts on the plugin's notes: follows processes, their mappings, their blocks and their execs."""

import signal
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from emutrace.base import c
from emutrace.base.c import RecordKind
from emutrace.base.text import from_guest
from emutrace.capture.block_table import Translation
from emutrace.capture.drain import Drain
from emutrace.format import wire
from emutrace.format.processes import ProcessImage, ProcessTable, check_process_image
from emutrace.user import host_processes
from emutrace.user.execs import Execs, Executed
from emutrace.user.naming.process_code import CodeOrigins, ProcessCode
from emutrace.user.shortfalls import Shortfalls

if TYPE_CHECKING:
    from emutrace.user.inputs import KeptInputs

BLOCK = int(RecordKind.BLOCK)
OFFER = (RecordKind.FILE, c.FileStep.OFFERED)


@dataclass(eq=False, repr=False)
class _LiveProcessImage:
    image: Executed
    code: ProcessCode
    pid: int = 0  # Unknown until a forked child reports.


class Processes:
    def __init__(
        self, drain: Drain, execs: Execs, process_table: ProcessTable, origins: CodeOrigins
    ) -> None:
        self._drain, self._execs, self._process_table = drain, execs, process_table
        self._origins = origins
        self._process_images: dict[int, _LiveProcessImage] = {}
        self._latest: dict[int, int] = {}  # The process image of each pid.
        self._gone: list[int] = []
        self.has_requests = False  # To start or stop the recording.
        self.shortfalls = Shortfalls()
        self.inputs: KeptInputs | None = None
        self.fatal_signals: dict[int, int] = {}  # By process image, where QEMU or we sent one.

    def read_notes(self, notes: bytes) -> None:
        changed = set()
        # A guest waits on each offer of a file, and can run on while we name its blocks.
        for kind, detail, payload in sorted(wire.records(notes), key=lambda n: n[:2] != OFFER):
            try:
                if kind == BLOCK:
                    _, process_image, address, count = wire.BLOCK_NOTE.unpack_from(payload)
                    block = (address, count, detail, payload[wire.BLOCK_NOTE.size :])
                    self._process_images[process_image].code.on_block(Translation._make(block))
                else:
                    process_image = self._read_note(kind, detail, payload)
                changed.add(process_image)
            except wire.NONSENSE:
                self._drain.report_damage()
                break
        for process_image in changed & self._process_images.keys():
            self._drain.set_ids(process_image, self._process_images[process_image].code.ids)

    def kill_all(self, first: int | None) -> None:
        """`first` is the program's pid, if it has not been waited for."""
        attached = host_processes.users_of(self._drain.status().arena_id, self._latest)
        doomed = [*filter(None, [first]), *attached, *self._execs.running()]
        for process_image in filter(self._drain.has_threads, self._latest.values()):
            self.fatal_signals.setdefault(process_image, signal.SIGKILL.value)
        host_processes.kill_trees(doomed)

    def look_for_outsiders(self, is_last: bool = False) -> None:
        if self.inputs:
            self.inputs.look_for_outsiders(self._latest, is_last)

    def forget_the_dead(self) -> None:
        """Call between rounds. An image goes one call after its end, when its rings are empty."""
        for process_image in self._gone:
            if not self._drain.has_threads(process_image):
                self._drain.forget(process_image)
                self._process_images[process_image].code.close()
                pid = self._process_images.pop(process_image).pid
                if self._latest.get(pid) == process_image:
                    del self._latest[pid]
        self._gone = [
            process_image
            for process_image, live in self._process_images.items()
            if live.pid
            and (
                self._latest.get(live.pid) != process_image
                or not host_processes.is_running(live.pid)
            )
        ]
        self._origins.release_all_but(live.code for live in self._process_images.values())

    def _read_note(self, kind: int, detail: int, payload: bytes) -> int:
        note, rest = c.Note.split(payload)
        process_image, table = note.process_image, self._process_table
        if kind in (RecordKind.MAP, RecordKind.PAGE, RecordKind.JIT):
            self._process_images[process_image].code.on_note(kind, detail, payload)
        elif kind == RecordKind.FILE:
            self._origins.files.on_note(detail, payload)
        elif kind == RecordKind.PROCESS_IMAGE:
            new = c.ProcessImageNote.unpack(payload)
            self._on_process_image(process_image, new.parent, new.pid)
        elif kind == RecordKind.DEATH and not rest:
            self.fatal_signals[table.process_images[process_image].id] = detail
        elif kind == RecordKind.FAULT:
            table.note_fault(payload)
        elif kind == RecordKind.SHORTFALL:
            arch = self._process_images[process_image].image.program.arch
            self.shortfalls.add(detail, rest, arch, table.program_name(process_image))
        elif kind == RecordKind.MESSAGE and not rest:
            self.has_requests = True
        elif kind == RecordKind.NAME:
            named = c.NameNote.unpack(payload)
            known = table.process_images[process_image]
            table.name_thread(known.id, named.tid, from_guest(named.name))
        elif kind == RecordKind.NEEDS and self.inputs:
            self.inputs.on_need(process_image, detail, rest)
        elif kind == RecordKind.EXEC:
            self._execs.read_note(detail, payload)
        else:
            raise ValueError
        return process_image

    def _begin_process_image(self, process_image: int, image: Executed) -> None:
        code = ProcessCode(self._origins, image.program.arch, image.sysroot, process_image)
        self._process_images[process_image] = _LiveProcessImage(image, code)
        if self.inputs:
            self.inputs.on_exec(process_image, image)

    def _on_process_image(self, process_image: int, parent_process_image: int, pid: int) -> None:
        check_process_image(process_image)
        if not pid:
            old = self._process_images[parent_process_image]
            code = old.code.fork(process_image)
            self._process_images[process_image] = replace(old, pid=0, code=code)
            if self.inputs:
                self.inputs.on_fork(process_image, parent_process_image)
            return
        parent: int | None
        if parent_process_image:
            process = process_image
            parent = self._process_table.process_images[parent_process_image].pid
        elif process_image in self._execs.arrivals:
            previous, image = self._execs.arrivals.pop(process_image)
            self._begin_process_image(process_image, image)
            if previous in self._process_images:
                self._process_images[previous].code.close()
            before = self._process_table.process_images[previous]
            process, parent = before.process, before.parent
        else:
            self._begin_process_image(process_image, self._execs.first_image)
            process, parent = process_image, None
        self._process_images[process_image].pid, self._latest[pid] = pid, process_image
        self._process_images[process_image].code.history.pid = pid
        program = self._process_images[process_image].image.program
        self._process_table.add_process_image(
            ProcessImage(process_image, pid, process, parent, program.shown_argv, program.arch.name)
        )
