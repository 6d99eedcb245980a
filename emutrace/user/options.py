"""The options of `emutrace run`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from emutrace.capture.options import ProgramOptions, TraceOptions


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RunOptions(TraceOptions, ProgramOptions):
    """A program, and how to record it."""


class Launch(NamedTuple):
    """What our own commands decide about a run, and users don't."""

    argv0: str | None = None  # The name that the program is told it has.
    cpu: str | None = None  # QEMU's model; "" for each architecture's steady one.
    seed: int | None = None  # Fixes the program's randomness.
    heeds_requests: bool = True  # The program's own, to start and stop recording.
    ignored_signals: Sequence[int] = ()  # Of those that Python ignores, the ones to pass on so.
    keeps_inputs: bool = False  # So that the run can be executed again.
    gives_up_pipes: bool = False  # Keep none open that the program inherits, but stderr.


USUAL_LAUNCH = Launch()
