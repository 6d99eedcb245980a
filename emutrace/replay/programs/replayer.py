"""`replay`, `debug` and the questions, for a program's recording."""

import errno
import os
import select
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.errors import EmutraceError
from emutrace.capture.options import OutputOptions, TraceOptions
from emutrace.capture.run_files import RunFiles
from emutrace.capture.session import RunResult
from emutrace.engine.engine import WHOLE_RUN, Window
from emutrace.export.write import export_run
from emutrace.replay.gdb.launch import Debuggee
from emutrace.replay.programs.differences import describe
from emutrace.replay.programs.execution import Execution
from emutrace.replay.programs.rewriting import Rewriter
from emutrace.replay.programs.sandbox import Failed
from emutrace.replay.replayer import Replayed, Replayer


@dataclass(frozen=True)
class ProgramReplayer(Replayer):
    listener: Callable[[int, bytes], None] = lambda stream, data: None  # Of what is shown.

    def execute(
        self, output: OutputOptions, window: Window = WHOLE_RUN, is_question: bool = False
    ) -> Replayed:
        def shown(stream: int, data: bytes) -> None:
            self.listener(stream, data)
            _show(stream, data)

        qemu = Path(self.qemu) if self.qemu else None
        with ExitStack() as resources:
            files = RunFiles(TraceOptions.of(output), resources, self.remark)
            show = None if is_question else shown
            with Execution(self.recording.reader, qemu, show=show) as run:
                try:
                    Rewriter(self.recording, run, window, output.mem).write(files.recording)
                except Failed as failed:
                    return Replayed(RunResult(self.recording, None, None), describe(failed, run))
            files.keep()
            made = RecordedRun(files.recording.path)
            if not files.export:
                return Replayed(RunResult(made, None, None, previous=files.previous), None)
            exported, trace = export_run(made, files.export.path), files.export.path
            size = trace.stat().st_size
            result = RunResult(made, trace, exported, trace_size=size, previous=files.previous)
            return Replayed(result, None)

    @contextmanager
    def debuggee(self, at: int | None, pid: int | None) -> Iterator[Debuggee]:
        from emutrace.replay.programs.debug.debuggee import open_debuggee

        with ExitStack() as resources:
            yield open_debuggee(self, at, pid, resources)


def _show(stream: int, data: bytes) -> None:
    """The check goes on, even if nobody reads the output."""
    file, rest = sys.__stderr__ if stream == 2 else sys.__stdout__, memoryview(data)
    while file and rest:
        try:
            rest = rest[os.write(file.fileno(), rest) :]
        except BlockingIOError:
            select.select([], [file], [])
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.EBADF):
                return
            raise EmutraceError(
                f"cannot show the program's output ({error.strerror}): send it elsewhere"
            ) from None
