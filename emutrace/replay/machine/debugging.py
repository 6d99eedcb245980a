"""Sets a recorded machine up for gdb."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.errors import EmutraceError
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


def open_debuggee(
    replayer: MachineReplayer, at: int | None, pid: int | None, resources: ExitStack
) -> Debuggee:
    recording, remark = replayer.recording, replayer.remark
    opened, is_boot = replayer.open_guest(resources), recording.reader.head.get("boots", False)
    guest, arch = opened.guest, opened.guest.hardware.arch
    folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="emutrace-")))

    follower = Follower(recording, is_question=True, progress=replayer.progress)
    follower.samples_icount = guest.hardware.cpus == 1
    traced = follower.trace(guest, OutputOptions(output=f"{folder}/", export=False), remark)
    run = Replayed(traced, replayer.explained(follower.difference, opened)).checked().recording
    end = min(run.overview.end, recording.overview.end)
    if not end:
        raise EmutraceError(f"{recording.path} has no instruction to debug: record it again")
    tasks = Tasks(run.reader, end)
    subject = Subject(run, tasks, at, pid)
    files = [*subject.files(), *_kernel_files(guest, run, folder)]
    if not tasks.has_icounts:
        obstacle = "QEMU logs no machine with several vCPUs"
        if guest.hardware.cpus == 1:
            obstacle = "this QEMU tells no plugin its count of instructions"
        remark(f"gdb starts before the program, can only go forwards, and has no times: {obstacle}")
        return Debuggee(arch, files, ForwardsOnly(guest, is_boot, resources, remark).serve)

    if at is None:
        at = end - 1 if recording.outcome.panic and pid is None else subject.crash
    span = range(tasks.icount_at(_when_fed(run, tasks, recording)), tasks.icount_at(end - 1) + 1)
    machine = LoggedMachine(guest, is_boot, span, resources, remark)
    hits = Hits(run.reader, end, lambda window: kept.with_accesses(replayer, window)[0])
    target = MachineTarget(run, arch, machine, tasks, hits, subject, at or subject.first)
    return Debuggee(arch, files, GdbServer(target, remark).serve, GDB_COMMANDS)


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
