"""The options that the commands which record have in common."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from emutrace.base.errors import EmutraceError
from emutrace.base.options import Option, Options
from emutrace.base.output import StrPath
from emutrace.base.quantities import address_range, count

if TYPE_CHECKING:
    from emutrace.capture.live import Batch

Command = StrPath | Sequence[StrPath]  # A program, alone or with its arguments.
QemuPath = Annotated[StrPath | None, Option("--qemu PATH", "The QEMU to run.")]
Watch = Annotated[
    Sequence[str], Option("--watch PLACE", "Draw this variable as a counter, from its accesses.")
]
Timeout = Annotated[float | None, Option("--timeout S", "End the guest after S seconds.", float)]


def words_of(command: Command) -> tuple[str, ...]:
    words = [command] if isinstance(command, str | os.PathLike) else command
    return tuple(os.fspath(word) for word in words)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class OutputOptions(Options):
    """What to write. Every run makes these classes, so they have only the methods they need."""

    output: Annotated[
        StrPath, Option("-o --output NAME", "Write NAME.emutrace and NAME.pftrace.")
    ] = "trace"
    export: Annotated[bool, Option("--export", "Write the Perfetto trace (default).")] = True
    mem: Annotated[bool, Option("--mem", "Record memory accesses too, with their values.")] = False

    def output_file(self, suffix: str) -> Path:
        name = os.fspath(self.output)
        if name.endswith("/") or Path(name).name in ("", ".."):
            return Path(name, "trace" + suffix)
        return Path(name.removesuffix(".emutrace").removesuffix(".pftrace") + suffix)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RecordingOptions(OutputOptions):
    """What to record."""

    mem_functions: Annotated[
        Sequence[str],
        Option("--mem-function F", "As --mem, but only the accesses that F makes itself."),
    ] = ()
    mem_range: Annotated[
        range | None,
        Option(
            "--mem-range START-END",
            "As --mem, but only the accesses to these addresses; START:SIZE works too.",
            address_range,
        ),
    ] = None
    watch: Watch = ()
    start_at: Annotated[
        str | None, Option("--start-at F", "Start recording when F is first called.")
    ] = None
    stop_at: Annotated[
        str | None, Option("--stop-at F", "Stop recording at a call of F; the guest goes on.")
    ] = None
    last: Annotated[
        int | None, Option("--last N", "Keep only the last N instructions, such as 50M.", count)
    ] = None
    timeout: Timeout = None
    debug_dirs: Annotated[
        Sequence[StrPath], Option("--debug-dir DIR", "Look for debug files here too.")
    ] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        span = self.mem_range
        if span is not None and not 0 <= span.start < span.stop <= 2**64:
            raise EmutraceError("--mem-range is empty or lies past all addresses: correct it")
        if self.mem_functions or self.watch or span is not None:
            object.__setattr__(self, "mem", True)
        if "" in (self.start_at, self.stop_at):
            raise EmutraceError("--start-at and --stop-at take the name of a function")
        if self.last is not None and self.last < 1:
            raise EmutraceError("--last takes a count of at least 1")
        if self.timeout is not None and not self.timeout > 0:
            raise EmutraceError("--timeout takes a number of seconds above 0")
        for folder in self.debug_dirs:
            if not Path(folder).is_dir():
                raise EmutraceError(f"{os.fspath(folder)} is not a folder: correct --debug-dir")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TraceOptions(RecordingOptions):
    """With those that only a single run has, and not a hunt."""

    paused: Annotated[
        bool,
        Option("--paused", "Record nothing until the program asks, or `emutrace ctl` for a VM."),
    ] = False
    on_batch: Annotated[
        "Callable[[Batch], object] | None", Option("", "Call this while the guest runs.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.on_batch is not None and not callable(self.on_batch):
            raise EmutraceError("`on_batch` takes a function of one argument, the batch")


@dataclass(frozen=True, eq=False, repr=False)
class ProgramOptions(Options):
    """Which program to run, and in what surroundings."""

    command: Command = ()
    _: KW_ONLY
    arch: Annotated[
        str | None, Option("--arch A", "The guest's architecture. [default: PROGRAM's]")
    ] = None
    sysroot: Annotated[
        StrPath | None, Option("--sysroot DIR", "Where the program's loader and libraries are.")
    ] = None
    image: Annotated[
        StrPath | None,
        Option(
            "--image REF",
            "Run in this container image: an archive, or a name for Docker. "
            "The current folder is /checkout there, and PROGRAM is optional.",
        ),
    ] = None
    entrypoint: Annotated[
        str | None, Option("--entrypoint PROGRAM", "Replace the image's entry point; '' clears it.")
    ] = None
    workdir: Annotated[
        str | None, Option("-w --workdir DIR", "Start in this folder of the image.")
    ] = None
    env: Annotated[
        Sequence[str],
        Option("-e --env NAME[=VALUE]", "Set an environment variable, or pass yours on."),
    ] = ()
    environment: Annotated[
        Mapping[str, str] | None, Option("", "The variables to take for yours, not os.environ.")
    ] = None
    qemu: QemuPath = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image is None and (self.entrypoint, self.workdir) != (None, None):
            raise EmutraceError("--entrypoint and --workdir are for an image: give --image too")
        if self.image is not None and self.sysroot is not None:
            raise EmutraceError("an image brings its own libraries: leave out --sysroot")
        if isinstance(self.env, Mapping) or any(e[:1] in ("", "=") for e in self.env):
            raise EmutraceError("--env takes NAME or NAME=VALUE, once for each variable")

    @property
    def argv(self) -> tuple[str, ...]:
        return words_of(self.command)

    def own_variables(self) -> Mapping[str, str]:
        return os.environ if self.environment is None else self.environment

    def added_variables(self) -> dict[str, str]:
        own, parts = self.own_variables(), (each.partition("=") for each in self.env)
        return {
            name: value if equals else own[name]
            for name, equals, value in parts
            if equals or name in own
        }
