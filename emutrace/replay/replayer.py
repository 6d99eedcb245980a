"""What each kind of replayable recording can do. kinds.py chooses among them."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.errors import EmutraceError
from emutrace.base.output import StrPath
from emutrace.base.text import Remark, say_nothing
from emutrace.capture.options import OutputOptions
from emutrace.capture.session import RunResult
from emutrace.engine.engine import WHOLE_RUN, Window
from emutrace.engine.playback import Progress
from emutrace.replay.gdb.launch import Debuggee


class ReplayDiffers(EmutraceError):
    """A run did not repeat."""


class Replayed(NamedTuple):
    result: RunResult  # The new recording. Its times are those of the old.
    difference: str | None  # One sentence, with the place, the likely cause and the remedy.

    def checked(self) -> RunResult:
        if self.difference:
            raise ReplayDiffers(self.difference)
        return self.result


@dataclass(frozen=True)
class Replayer(ABC):
    recording: RecordedRun
    remark: Remark = say_nothing
    qemu: StrPath | None = None  # The user's choice.
    progress: Progress | None = None

    @abstractmethod
    def execute(
        self, output: OutputOptions, window: Window = WHOLE_RUN, is_question: bool = False
    ) -> Replayed:
        """Run it again, show its output, check it, and record at least the window.

        For a question, show nothing, and stop once the window is over.
        """

    @abstractmethod
    def debuggee(self, at: int | None, pid: int | None) -> AbstractContextManager[Debuggee]:
        """Hold the run at a time for gdb: by default at the crash, or else at the start."""
