"""What to trace."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

from emutrace.base.errors import EmutraceError
from emutrace.base.output import StrPath

if TYPE_CHECKING:
    from emutrace.capture.live import Batch


@dataclass(frozen=True, kw_only=True)
class TraceOptions:
    """The options of every command that records."""

    output: StrPath = "trace"
    mem: bool = False  # Each of the next three implies it.
    mem_functions: Sequence[str] = ()  # Only the accesses that these make themselves.
    mem_range: range | None = None  # Only those that touch these addresses.
    watch: Sequence[str] = ()  # Variables to draw as counters.
    start_at: str | None = None
    stop_at: str | None = None
    last: int | None = None
    timeout: float | None = None
    export: bool = True
    debug_dirs: Sequence[StrPath] = ()
    heeds_requests: bool = True  # The program's own, to start and stop recording.
    on_batch: "Callable[[Batch], object] | None" = None  # Called while the guest runs.

    def __post_init__(self) -> None:
        for each in fields(self):
            if each.default == () and isinstance(getattr(self, each.name), str | os.PathLike):
                raise EmutraceError(f"`{each.name}` takes a list, even of one")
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
        if self.on_batch is not None and not callable(self.on_batch):
            raise EmutraceError("on_batch takes a function of one argument, the batch")
        for folder in self.debug_dirs:
            if not Path(folder).is_dir():
                raise EmutraceError(f"{os.fspath(folder)} is not a folder: correct --debug-dir")

    def output_file(self, suffix: str) -> Path:
        name = os.fspath(self.output)
        if name.endswith("/") or Path(name).name in ("", ".."):
            return Path(name, "trace" + suffix)
        return Path(name.removesuffix(".emutrace").removesuffix(".pftrace") + suffix)


@dataclass(frozen=True)
class ProgramRequest(TraceOptions):
    """The options that `run` and `vm` share."""

    command: tuple[str, ...]
    _: KW_ONLY
    arch: str | None = None
    sysroot: StrPath | None = None
    qemu: StrPath | None = None
    environment: Mapping[str, str] | None = None  # By default, ours.
    image: StrPath | None = None  # Its variables replace `environment`.
    entrypoint: str | None = None
    workdir: str | None = None
    env: Sequence[str] = ()  # NAME=VALUE, or a NAME to take from `environment`.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image is None and (self.entrypoint, self.workdir) != (None, None):
            raise EmutraceError("--entrypoint and --workdir are for an image: give --image too")
        if self.image is not None and self.sysroot is not None:
            raise EmutraceError("an image brings its own libraries: leave out --sysroot")
        if isinstance(self.env, Mapping) or any(e[:1] in ("", "=") for e in self.env):
            raise EmutraceError("--env takes NAME or NAME=VALUE, once for each variable")

    def own_variables(self) -> Mapping[str, str]:
        return os.environ if self.environment is None else self.environment

    def added_variables(self) -> dict[str, str]:
        own, parts = self.own_variables(), (each.partition("=") for each in self.env)
        return {
            name: value if equals else own[name]
            for name, equals, value in parts
            if equals or name in own
        }


@dataclass(frozen=True, kw_only=True)
class RunRequest(ProgramRequest):
    """The options of `emutrace run`."""

    paused: bool = False  # Record nothing until the program asks for it.
    registers: bool = True  # Without them, stacks rest on return addresses alone.
    ignored_signals: Sequence[int] = ()  # Of those that Python ignores, the ones to pass on so.
    gives_up_pipes: bool = False  # Keep none open that the program inherits, but stderr.
    argv0: str | None = None  # The name that the program is told it has.
    cpu: str | None = None  # QEMU's model; "" for each architecture's steady one.
    seed: int | None = None  # Fixes the program's randomness.
