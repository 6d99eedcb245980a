"""Holds a recorded machine at a moment: for gdb, or to read its memory."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from emutrace.analysis.memory.contents import Contents
from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.errors import EmutraceError
from emutrace.base.intervals import PAGE
from emutrace.capture.options import OutputOptions
from emutrace.replay import kept
from emutrace.replay.gdb.hits import Hits
from emutrace.replay.gdb.launch import Debuggee, SymbolFile
from emutrace.replay.gdb.server import GDB_COMMANDS, GdbServer
from emutrace.replay.machine.forwards import ForwardsOnly
from emutrace.replay.machine.kernel_symbols import write_kernel_symbols
from emutrace.replay.machine.logged import LoggedMachine
from emutrace.replay.machine.replayer import Follower, MachineReplayer
from emutrace.replay.machine.subject import Subject
from emutrace.replay.machine.target import MachineTarget
from emutrace.replay.machine.tasks import Tasks
from emutrace.replay.replayer import Replayed
from emutrace.vm.guest import Guest


class HeldRun:
    """A run that was checked once more, and so is known by QEMU's count of instructions too."""

    def __init__(self, replayer: MachineReplayer, resources: ExitStack) -> None:
        self._replayer, self._resources = replayer, resources
        self._recording = recording = replayer.recording
        self._is_boot = recording.reader.head.get("boots", False)
        opened = replayer.open_guest(resources)
        self._guest = opened.guest
        self._folder = Path(
            resources.enter_context(tempfile.TemporaryDirectory(prefix="emutrace-"))
        )
        follower = Follower(recording, is_question=True, progress=replayer.progress)
        follower.samples_icount = self._guest.hardware.cpus == 1
        output = OutputOptions(output=f"{self._folder}/", export=False)
        traced = follower.trace(self._guest, output, replayer.remark)
        difference = replayer.explained(follower.difference, opened)
        self._run = Replayed(traced, difference).checked().recording
        if not (end := min(self._run.overview.end, recording.overview.end)):
            raise EmutraceError(f"{recording.path} has no instruction to go to: record it again")
        self._tasks = Tasks(self._run.reader, end)

    def debuggee(self, at: int | None, pid: int | None) -> Debuggee:
        guest, remark, tasks = self._guest, self._replayer.remark, self._tasks
        subject, arch = Subject(self._run, tasks, at, pid), guest.hardware.arch
        files = [*subject.files(), *_kernel_files(guest, self._run, self._folder)]
        if not tasks.has_icounts:
            why = "QEMU logs no machine with several vCPUs"
            if guest.hardware.cpus == 1:
                why = "this QEMU tells no plugin its count of instructions"
            remark(f"gdb starts before the program, can only go forwards, and has no times: {why}")
            forwards = ForwardsOnly(guest, self._is_boot, self._resources, remark)
            return Debuggee(arch, files, forwards.serve)
        if at is None:
            at = tasks.end - 1 if self._recording.outcome.panic and pid is None else subject.crash
        target = self._target(subject, at or subject.first)
        return Debuggee(arch, files, GdbServer(target, remark).serve, GDB_COMMANDS)

    def completed(self, found: Contents) -> Contents:
        """Read the bytes that no access has shown from the machine itself."""
        time, images = min(found.time + 1, self._tasks.end - 1), self._tasks.placements
        table = self._run.reader.process_table.process_images
        lasts = (self._tasks.last_of(e, time) for e in images if table[e].pid == found.pid)
        last = max(filter(None, lasts), default=None) if found.pid is not None else time
        if not self._tasks.has_icounts or last is None:
            return found
        target = self._target(Subject(self._run, self._tasks, last, found.pid), last)
        data, known, at = bytearray(found.data), list(found.known), 0
        while at < len(data):
            piece = b"" if known[at] else target.memory(found.address + at, len(data) - at)
            for offset, byte in enumerate(piece, at):
                data[offset], known[offset] = data[offset] if known[offset] else byte, True
            is_absent = not (piece or known[at])
            at += PAGE - (found.address + at) % PAGE if is_absent else len(piece) or 1
        return replace(found, data=bytes(data), known=tuple(known))

    def _target(self, subject: Subject, time: int) -> MachineTarget:
        run, tasks, replayer, guest = self._run, self._tasks, self._replayer, self._guest
        fed = _when_fed(run, tasks, self._recording)
        span = range(tasks.icount_at(fed), tasks.icount_at(tasks.end - 1) + 1)
        machine = LoggedMachine(guest, self._is_boot, span, self._resources, replayer.remark)
        hits = Hits(run.reader, tasks.end, lambda window: kept.with_accesses(replayer, window)[0])
        return MachineTarget(run, guest.hardware.arch, machine, tasks, hits, subject, time)


def _when_fed(run: RecordedRun, tasks: Tasks, recording: RecordedRun) -> int:
    """The plugin's last act is to fill in the variables, as the program is started."""
    if recording.reader.head.get("starts_paused"):
        return 0
    table = run.reader.process_table
    program = table.machine and table.machine.program
    started = (
        each.id for each in table.process_images.values() if each.id != each.process == program
    )
    lives = (life for image in started for life in tasks.lifetimes(image).values())
    return min((each.start for each in lives), default=tasks.end - 1)


def _kernel_files(guest: Guest, run: RecordedRun, folder: Path) -> list[SymbolFile]:
    kernel, code = guest.software.kernel, run.reader.code
    slides = [bias for module, bias in code.placements if code.modules[module].name == "vmlinux"]
    if not (kernel and kernel.has_symbols and slides):
        return []
    path = folder / "vmlinux"
    if kernel.has_sources:
        path.symlink_to(guest.vmlinux or guest.kernel_file)
    else:
        write_kernel_symbols(kernel, path)
    return [SymbolFile(path, slides[0])]
