"""The options of `emutrace check`."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from emutrace.base.errors import EmutraceError
from emutrace.base.options import Option
from emutrace.base.output import StrPath
from emutrace.base.quantities import percentage
from emutrace.capture.options import ProgramOptions, Timeout


@dataclass(frozen=True)
class CheckOptions(ProgramOptions):
    baseline: Annotated[
        StrPath, Option("--baseline FILE", "The count to hold against. Required.")
    ] = ""
    _: KW_ONLY
    update: Annotated[bool, Option("--update", "Write the baseline instead.")] = False
    tolerance: Annotated[
        float, Option("--tolerance PERCENT", "The growth that still passes.", percentage)
    ] = 1.0
    function: Annotated[
        str | None, Option("--function F", "Count only the calls of F. [default: the baseline's]")
    ] = None
    runs: Annotated[int, Option("--runs N", "Run N times, to see that the count repeats.", int)] = 2
    cpu: Annotated[
        str | None, Option("--cpu MODEL", "QEMU's CPU model. [default: the baseline's]")
    ] = None
    stdin: Annotated[
        StrPath | None, Option("--stdin FILE", "Give each run this input, not none.")
    ] = None
    timeout: Timeout = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.baseline:
            raise EmutraceError("there is no count to hold against: name its file with --baseline")
        if not (self.tolerance >= 0 and math.isfinite(self.tolerance)) or self.runs < 1:
            raise EmutraceError(
                "--tolerance takes a percentage of 0 or more, and --runs at least 1"
            )
