"""A run's recording and its export. They take their names, and give them up, together."""

import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output, is_at
from emutrace.base.text import Remark
from emutrace.capture.options import TraceOptions
from emutrace.capture.output_names import OutputName, old_name, set_aside
from emutrace.format.chunks import ChunkKind, ChunkReader

RECORDING, EXPORT = ".emutrace", ".pftrace"


class RunFiles:
    def __init__(self, options: TraceOptions, resources: ExitStack, remark: Remark) -> None:
        self._remark = remark
        self.name = OutputName(options.output_file(""), resources, remark)
        self.recording = resources.enter_context(Output(self.name.file(RECORDING)))
        self.export = None
        if options.export:
            self.export = resources.enter_context(Output(self.name.file(EXPORT)))
        self._stem = options.output_file("").name
        self._shown: os.stat_result | None = None  # Our file that last had the name.
        self._is_withdrawn = False
        self.previous: Path | None = None  # Where the recording that had it before now is.

    def show(self, copy: Output | None = None) -> None:
        """Let the recording so far, or a copy of it, be found if we are killed. The guest may
        still run, so what it has removed stays away."""
        is_undisturbed = not self._shown or is_at(self._shown, self.recording.path)
        if is_undisturbed and self.name.is_held:
            with suppress(OSError, EmutraceError):
                self._take_name(copy or self.recording)

    def keep(self) -> None:
        """Give the recording its name for good, in a new folder if need be."""
        if self.recording.is_published or self._is_withdrawn:
            return
        try:
            if not self.name.is_held:
                self._move(self.name.folder)
            self._take_name(self.recording)
        except (OSError, EmutraceError) as error:
            self._move(Path(tempfile.mkdtemp(prefix="emutrace-")))
            self.recording.publish()
            self._remark(f"the recording is in {self.recording.path}, after this error: {error}")

    def withdraw(self) -> None:
        """Leave the name to the recording that had it, for a run that is to be made again."""
        self._is_withdrawn = True
        recording, export = self.name.file(RECORDING), self.name.file(EXPORT)
        if self._shown and is_at(self._shown, recording):
            recording.resolve().unlink()
            for each in (recording, export) if self.previous else ():
                with suppress(FileNotFoundError):
                    old_name(each).replace(each.resolve())

    def _move(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.name.hold(folder / self._stem)
        self.recording.rename(self.name.file(RECORDING))
        if self.export:
            self.export.rename(self.name.file(EXPORT))

    def _take_name(self, output: Output) -> None:
        if not output.is_published and not (self._shown and is_at(self._shown, output.path)):
            self._make_room()
        output.publish()
        self._shown = output.status

    def _make_room(self) -> None:
        recording, export = self.name.file(RECORDING), self.name.file(EXPORT)
        if _is_empty(recording):  # It must not push out a good one.
            if export.is_file():
                export.resolve().unlink()
            return
        if set_aside(recording):
            self.previous = old_name(recording)
            old_name(export).unlink(missing_ok=True)
        set_aside(export)


def _is_empty(recording: Path) -> bool:
    with suppress(EmutraceError):
        return recording.is_file() and not ChunkReader(recording).of_kind(ChunkKind.EVENTS)
    return False
