"""`replay`, `debug` and the questions, for a program's recording."""

import sys
from contextlib import AbstractContextManager
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.capture.options import OutputOptions
from emutrace.capture.session import RunResult
from emutrace.engine.engine import WHOLE_RUN, Window
from emutrace.replay.gdb.launch import Debuggee
from emutrace.replay.programs.differences import describe
from emutrace.replay.programs.execution import Execution
from emutrace.replay.programs.sandbox import Failed
from emutrace.replay.replayer import Replayed, Replayer


class ProgramReplayer(Replayer):
    def execute(
        self, output: OutputOptions, window: Window = WHOLE_RUN, is_question: bool = False
    ) -> Replayed:
        qemu, difference = Path(self.qemu) if self.qemu else None, None
        with Execution(self.recording.reader, qemu, show=None if is_question else _show) as run:
            try:
                run.run_to(None, self.progress if is_question else None)
            except Failed as failed:
                difference = describe(failed, run)
        return Replayed(RunResult(self.recording, None, None), difference)

    def debuggee(self, at: int | None, pid: int | None) -> AbstractContextManager[Debuggee]:
        raise EmutraceError("only a machine's recording can be debugged")


def _show(stream: int, data: bytes) -> None:
    file = (sys.stderr if stream == 2 else sys.stdout).buffer
    file.write(data)
    file.flush()
