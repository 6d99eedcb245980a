"""The options of `emutrace vm` and `emutrace qemu`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from emutrace.base.errors import EmutraceError
from emutrace.base.output import StrPath
from emutrace.capture.request import ProgramRequest, TraceOptions

MOST_CPUS = 8  # What Arm's default interrupt controller serves.
LONGEST_APPEND = 1800  # With ours, it fills the longest command line that a kernel takes.
LEAST_MEGABYTES, MOST_MEGABYTES = 128, 1 << 18


@dataclass(frozen=True, kw_only=True)
class VmRequest(ProgramRequest):
    """The guest gets no variable of ours but those that `env` names."""

    kernel: StrPath | None = None
    vmlinux: StrPath | None = None
    initrd: StrPath | None = None
    append: str = ""
    modules: Sequence[str] = ()
    copies: Sequence[str] = ()
    stdin: StrPath | None = None  # "-" is all of ours; None is ours as the program reads it.
    smp: int = 1
    memory: int | None = None  # In MiB.
    cpu: str | None = None
    seed: int | None = None
    boot: bool = False
    paused: bool = False  # Trace only what `emutrace ctl` or the program asks for.
    console: StrPath | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.smp <= MOST_CPUS:
            raise EmutraceError(f"--smp takes a number from 1 to {MOST_CPUS}")
        if self.memory is not None and not LEAST_MEGABYTES <= self.memory <= MOST_MEGABYTES:
            raise EmutraceError(f"--memory takes {LEAST_MEGABYTES}M to {MOST_MEGABYTES >> 10}G")
        if self.seed is not None and not 0 <= self.seed < 2**63:
            raise EmutraceError("--seed takes a whole number from 0 to 2^63 - 1")
        for name in self.added_variables():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z_0-9]*", name):
                raise EmutraceError(f"{name!r} is not the name of a variable: correct --env")
        if not self.append.isprintable() or len(self.append) > LONGEST_APPEND:
            raise EmutraceError(f"--append takes one line of up to {LONGEST_APPEND} characters")
        if self.boot and self.paused:
            raise EmutraceError("--boot traces from the start: choose it or --paused")


@dataclass(frozen=True)
class QemuRequest(TraceOptions):
    command: tuple[str, ...]  # The emulator, and its options.
    symbols: Sequence[StrPath] = ()
    paused: bool = False
