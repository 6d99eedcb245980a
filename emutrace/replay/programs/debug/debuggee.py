"""Chooses the process image and the moment that gdb starts at, and sets it up."""

import shlex
import signal
import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.analysis.stacks import CRASH_SIGNALS
from emutrace.base.c import Ending
from emutrace.base.errors import EmutraceError
from emutrace.base.text import printable
from emutrace.format.inputs import InputReader
from emutrace.format.reader import RecordingReader
from emutrace.replay.gdb.launch import Debuggee
from emutrace.replay.gdb.server import GDB_COMMANDS, GdbServer
from emutrace.replay.programs.chunks import StepChunks
from emutrace.replay.programs.debug.target import ProgramTarget
from emutrace.replay.programs.debug.timeline import ImageTimeline
from emutrace.replay.programs.execution import Execution
from emutrace.replay.replayer import Replayer


def open_debuggee(
    replayer: Replayer, at: int | None, pid: int | None, resources: ExitStack
) -> Debuggee:
    run, remark = replayer.recording, replayer.remark
    deaths = _deaths(run)
    image = _choose_image(run, deaths, at, pid)
    qemu = Path(replayer.qemu) if replayer.qemu else None
    execution = resources.enter_context(Execution(run.reader, qemu, [image]))
    root = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="emutrace-")))
    timeline = ImageTimeline(execution.chunks, image, deaths.get(image, (0, 0)))
    target = ProgramTarget(execution, timeline, root)
    if at is not None or image in deaths:
        target.jump((at is not None and timeline.at(at)) or timeline.last, replayer.progress)
    remark(_introduction(execution, timeline, target))
    commands = [*GDB_COMMANDS, f"set sysroot {root}"]
    if program := target.files.program:
        commands.append(_quietly(f"file {shlex.quote(str(target.files.path_of(program)))}"))
    else:
        remark("the recording has no copy of this program's file: give gdb one with `file`")
    if image in deaths and deaths[image][1] in CRASH_SIGNALS:
        # Or gdb warns that it cannot pass the signal on backwards.
        commands.append(_quietly(f"handle {signal.Signals(deaths[image][1]).name} nopass"))
    arch = execution.launches.arch_of(image)
    return Debuggee(arch, (), GdbServer(target, remark).serve, commands)


def _quietly(command: str) -> str:
    return f"pipe -d QUIETLY -- with confirm off -- {command} QUIETLY cat >/dev/null"


def _deaths(run: RecordedRun) -> dict[int, tuple[int, int]]:
    """Give the thread and the signal, by process image. A crash comes first."""
    return {
        each["process_image"]: (each["tid"], each["signal"])
        for each in run.reader.final_stacks or ()
        if each["ending"] == Ending.BY_SIGNAL and each["signal"]
    }


def _choose_image(
    run: RecordedRun, deaths: dict[int, tuple[int, int]], at: int | None, pid: int | None
) -> int:
    images = run.reader.process_table.process_images
    crashed = (x for x, (_, took) in deaths.items() if took in (*CRASH_SIGNALS, run.outcome.signal))
    latest = run.reader.process_table.latest_process_images().values()
    likely = dict.fromkeys((*crashed, *(each.id for each in latest), *images))
    chosen = [each for each in likely if pid in (None, images[each].pid)]
    if not chosen:
        raise EmutraceError(f"{run.path} has no instruction to debug: record it again")
    running = () if at is None or len(chosen) == 1 else _running(run.reader, chosen, at, not pid)
    return next((each for each in chosen if each in running), chosen[0])


def _running(
    reader: RecordingReader, images: list[int], time: int, is_exact: bool
) -> Collection[int]:
    """Give some that run at a time, or else the one that runs next."""
    chunks = StepChunks(reader, InputReader(reader.file), lambda _: None)
    try:
        for number in range(chunks.first_with(time), len(chunks)):
            chunk = chunks[number]
            fits = np.isin(chunk.images, images) & (chunk.end_times > time)
            fits &= (chunk.rows["instructions"] > 0) & (
                (chunk.rows["time"] <= time) | (not is_exact)
            )
            if found := chunk.images[fits].tolist():
                return set(found if is_exact else found[:1])
        return ()
    finally:
        chunks.close()


def _introduction(execution: Execution, timeline: ImageTimeline, target: ProgramTarget) -> str:
    table, image, taken = execution.reader.process_table, timeline.image, target.stop().signal
    own = table.process_images[image]
    text = f"process {own.pid} ({printable(table.program_name(image))}) at time {target.when()}"
    if taken:
        text += f", where it dies: {signal.strsignal(taken % signal.NSIG or 1)}"
    if len(table.process_images) == 1:
        return text
    origin = "an exec" if own.process != image else own.parent and f"a fork of {own.parent}"
    since = f", which starts with {origin} at {timeline.first_time}" if origin else ""
    return f"{text}; gdb stays in this process image{since}: choose another with --pid or --at"
