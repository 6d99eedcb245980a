"""Chooses how to execute a recording again."""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.errors import EmutraceError
from emutrace.base.output import StrPath
from emutrace.base.text import Remark, say_nothing
from emutrace.capture.options import OutputOptions
from emutrace.capture.output_names import old_name
from emutrace.replay.replayer import Replayer

Chosen = TypeVar("Chosen", bound=OutputOptions)


def replayer_of(
    recording: RecordedRun, remark: Remark = say_nothing, qemu: StrPath | None = None
) -> Replayer:
    if not recording.replayable:
        raise EmutraceError(f"{recording.path} is not replayable: {recording.how_to_record()}")
    given = (recording, remark, qemu, recording.progress)
    if recording.reader.head["mode"] == "system":
        from emutrace.replay.machine.replayer import MachineReplayer

        return MachineReplayer(*given)
    from emutrace.replay.programs.replayer import ProgramReplayer

    return ProgramReplayer(*given)


def sparing(path: Path, output: Chosen) -> Chosen:
    """A replay must not take the name of the recording that it comes from."""
    taken = output.output_file(".emutrace")
    if path.resolve() in (taken.resolve(), old_name(taken).resolve()):
        return replace(output, output=output.output_file(".replay"))
    return output
