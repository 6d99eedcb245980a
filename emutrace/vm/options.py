"""The options of `emutrace vm` and `emutrace qemu`."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from emutrace.base.errors import EmutraceError
from emutrace.base.options import Option
from emutrace.base.output import StrPath
from emutrace.base.quantities import megabytes
from emutrace.capture.options import ProgramOptions, RecordingOptions, TraceOptions, words_of

MOST_CPUS = 8  # What Arm's default interrupt controller serves.
LONGEST_APPEND = 1800  # With ours, it fills the longest command line that a kernel takes.
LEAST_MEGABYTES, MOST_MEGABYTES = 128, 1 << 18


@dataclass(frozen=True, kw_only=True)
class MachineOptions(RecordingOptions, ProgramOptions):
    """What `vm` and `hunt` share. The guest gets no variable of ours but those that `env` names."""

    kernel: Annotated[
        StrPath | None, Option("--kernel FILE", "Boot this image instead of Debian's.")
    ] = None
    vmlinux: Annotated[
        StrPath | None, Option("--vmlinux FILE", "The kernel's ELF file, for names and lines.")
    ] = None
    initrd: Annotated[
        StrPath | None, Option("--initrd FILE", "Unpack this initramfs in the guest too.")
    ] = None
    append: Annotated[str, Option("--append TEXT", "Add to the kernel's command line.")] = ""
    modules: Annotated[
        Sequence[str], Option("--module MODULE", "Load this kernel module: a name, or a .ko file.")
    ] = ()
    copies: Annotated[
        Sequence[str],
        Option(
            "--copy SRC[:DST]", "Copy a file or folder into the guest; DST is relative to /work."
        ),
    ] = ()
    stdin: Annotated[
        StrPath | None,
        Option(
            "--stdin FILE",
            "Give the program this input; - waits for all of emutrace's own. "
            "[default: as much of that as the program reads, unless it is a terminal]",
        ),
    ] = None
    smp: Annotated[int, Option("--smp N", "The number of vCPUs.", int)] = 1
    memory: Annotated[
        int | None,
        Option(
            "--memory SIZE",
            "The guest's memory, such as 2G; a plain number is in MiB. "
            "[default: 1G, or what its files need]",
            megabytes,
        ),
    ] = None
    cpu: Annotated[str | None, Option("--cpu MODEL", "QEMU's model of the processor.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.smp <= MOST_CPUS:
            raise EmutraceError(f"--smp takes a number from 1 to {MOST_CPUS}")
        if self.memory is not None and not LEAST_MEGABYTES <= self.memory <= MOST_MEGABYTES:
            raise EmutraceError(
                f"--memory takes {LEAST_MEGABYTES} MiB to {MOST_MEGABYTES >> 10} GiB"
            )
        for name in self.added_variables():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z_0-9]*", name):
                raise EmutraceError(f"{name!r} is not the name of a variable: correct --env")
        if not self.append.isprintable() or len(self.append) > LONGEST_APPEND:
            raise EmutraceError(f"--append takes one line of up to {LONGEST_APPEND} characters")


@dataclass(frozen=True, kw_only=True)
class VmOptions(MachineOptions, TraceOptions):
    seed: Annotated[
        int | None,
        Option("--seed N", "Vary the schedule, the clock and randomness, repeatably.", int),
    ] = None
    boot: Annotated[bool, Option("--boot", "Trace the whole boot too.")] = False
    console: Annotated[
        StrPath | None,
        Option(
            "--console FILE",
            "Write the kernel's console here as it comes; the boot's too with --boot.",
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seed is not None and not 0 <= self.seed < 2**63:
            raise EmutraceError("--seed takes a whole number from 0 to 2^63 - 1")
        if self.boot and self.paused:
            raise EmutraceError("--boot traces from the start: choose it or --paused")


@dataclass(frozen=True)
class QemuOptions(TraceOptions):
    command: Sequence[StrPath]  # The emulator, and its options.
    _: KW_ONLY
    symbols: Annotated[
        Sequence[StrPath],
        Option(
            "--symbols PATH",
            "Name code from this file or folder: firmware, a kernel, or the guest's programs.",
        ),
    ] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.command:
            raise EmutraceError("no emulator was named: give qemu-system-ARCH and its options")

    @property
    def argv(self) -> tuple[str, ...]:
        return words_of(self.command)
