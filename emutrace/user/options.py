"""The options of `emutrace run`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, NamedTuple

from emutrace.base.errors import EmutraceError
from emutrace.base.options import Option
from emutrace.capture.options import ProgramOptions, TraceOptions

if TYPE_CHECKING:
    from emutrace.user.isolation.runs import IsolatedRun
    from emutrace.user.schedule import Plan


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RunOptions(TraceOptions, ProgramOptions):
    """A program, and how to record it."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RecordOptions(RunOptions):
    seed: Annotated[
        int | None,
        Option("--seed N", "Let N choose the order of threads, the clock and randomness.", int),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seed is not None and not 0 <= self.seed < 2**63:
            raise EmutraceError("--seed takes a whole number from 0 to 2^63 - 1")
        given = {"--start-at": self.start_at, "--last": self.last, "--paused": self.paused}
        if refused := [flag for flag, value in given.items() if value]:
            raise EmutraceError(
                f"a replay needs the run from its start: leave out {refused[0]}, and choose the "
                "part afterwards with the window of `emutrace replay`"
            )


class Launch(NamedTuple):
    """What our own commands decide about a run, and users don't."""

    argv0: str | None = None  # The name that the program is told it has.
    cpu: str | None = None  # QEMU's model; "" for each architecture's steady one.
    seed: int | None = None  # Fixes the program's randomness.
    heeds_requests: bool = True  # The program's own, to start and stop recording.
    ignored_signals: Sequence[int] = ()  # Of those that Python ignores, the ones to pass on so.
    keeps_inputs: bool = False  # So that the run can be executed again.
    plan: "Plan | None" = None  # For a run whose schedule is chosen.
    is_isolated: bool = False
    run: "IsolatedRun | None" = None  # It brings its own launcher, and is yet to be started.
    gives_up_pipes: bool = False  # Keep none open that the program inherits, but stderr.


USUAL_LAUNCH = Launch()
