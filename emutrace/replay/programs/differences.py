"""Words a replay's failure: the place, what differed, and the likely cause."""

import os
import signal

from emutrace import syscalls
from emutrace.analysis.stacks_at import stacks_at
from emutrace.base import c
from emutrace.base.c import Failure
from emutrace.base.errors import EmutraceError
from emutrace.base.text import printable
from emutrace.engine.engine import END_OF_TIME
from emutrace.format.reader import RecordingReader
from emutrace.replay import withheld
from emutrace.replay.programs.execution import Execution
from emutrace.replay.programs.sandbox import Failed


def describe(failed: Failed, execution: Execution) -> str:
    """Raise an error instead if it is no difference, but the replay could not be made."""
    op, process, reader = failed.op, failed.process, execution.reader
    qemu, recorded = process.launch.qemu, execution.launches.emulator_of(process.image).version
    if op and op.flags == Failure.UNCONFINED:
        raise EmutraceError(
            f"a replay runs the recorded code, and this kernel cannot confine it "
            f"({os.strerror(op.address % 4096)}): use one with seccomp filters"
        )
    if op and op.flags == Failure.LAYOUT:
        raise EmutraceError(
            f"{qemu.path} keeps its registers in another way than the QEMU {printable(recorded)} "
            "that recorded: name that one with --qemu"
        )
    image = reader.process_table.process_images[process.image]
    place = f"in process {image.pid} ({printable(reader.process_table.program_name(image.id))})"
    if op:
        place = f"at time {op.offset}, in thread {op.object} of {place.removeprefix('in ')}"
        place += _function(reader, op)
    return f"the replay differs {place}: {_what(failed)}: {_cause(failed, execution, recorded)}"


def _function(reader: RecordingReader, op: c.Op) -> str:
    """Only a fault is noticed at its own instruction. The rest is noticed after it."""
    time = op.offset if op.flags == Failure.SIGNAL else max(op.offset - 1, 0)
    stacks = stacks_at(reader, min(time, END_OF_TIME - 2))
    frames = [frame for each in stacks if each.tid == op.object for frame in each.frames]
    if not frames:
        return ""
    # A library's function says little without the line that called it.
    last = frames[-1]
    own = next((x for x in reversed(frames) if x.file and ".so" not in x.module), last)
    text = f", in {last.function}" + f" under {own.function}" * (own is not last)
    return printable(f"{text} at {own.file}:{own.line}" if own.file else text)


def _cause(failed: Failed, execution: Execution, recorded: str) -> str:
    needs, sizes = execution.inputs.needs, execution.reader.head.get("withheld", {})
    remedy, lacks = withheld.remedy(sizes, failed.star_rows), ", and ".join(needs.outsiders)
    causes = [
        lacks and f"the recording lacks {printable(lacks)}",
        remedy and f"if the program uses a secret, {remedy}",
        failed.process.launch.qemu.version != recorded
        and f"replay it with QEMU {printable(recorded)}",
        needs.sharers and not lacks and "an outside process may have written to its shared memory",
    ]
    unknown = "it may have had an input that cannot be recorded; see docs/replay.md"
    return "; or ".join(str(each) for each in causes if each) or unknown


def _what(failed: Failed) -> str:
    if not (op := failed.op):
        return f"QEMU ended ({printable(failed.last_words) or 'without a word'})"
    found, recorded, arch = op.address, op.size, failed.process.launch.arch
    if op.flags == Failure.SYSCALL:
        return f"it calls {syscalls.name(arch, found)}, not {syscalls.name(arch, recorded)}"
    texts: dict[int, str] = {
        Failure.PATH: f"it goes to {found:#x}, not to {recorded:#x}",
        Failure.CODE: f"it has other code at {found:#x}",
        Failure.ARGUMENT: f"it gives a syscall {found:#x}, not {recorded:#x}",
        Failure.OUTPUT: "it writes other bytes",
        Failure.SIGNAL: f"it dies of {signal.strsignal(found % signal.NSIG or 1)}",
        Failure.MAPPING: f"it cannot map {recorded:#x} ({os.strerror(found % 4096)})",
    }
    return texts.get(op.flags, "its recording makes no sense")
