"""What to trace, and the QEMU command lines that follow from it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from emutrace.arch import Arch
from emutrace.errors import EmutraceError
from emutrace.files import Place
from emutrace.guest.program import Program, find_program
from emutrace.guest.qemu import Qemu, find_qemu
from emutrace.guest.sysroot import find_sysroot
from emutrace.record.command import Command, qemu_command


@dataclass(frozen=True, kw_only=True)
class TraceOptions:
    """The options of every command that records."""

    output: Place = "trace"
    mem: bool = False
    start_at: str | None = None
    stop_at: str | None = None
    last: int | None = None
    timeout: float | None = None
    export: bool = True
    debug_dirs: Sequence[Place] = ()

    def __post_init__(self) -> None:
        if "" in (self.start_at, self.stop_at):
            raise EmutraceError("--start-at and --stop-at take the name of a function")
        if self.last is not None and self.last < 1:
            raise EmutraceError("--last takes a count of at least 1")
        if self.timeout is not None and not self.timeout > 0:
            raise EmutraceError("--timeout takes a number of seconds above 0")
        for folder in self.debug_dirs:
            if not Path(folder).is_dir():
                raise EmutraceError(f"{os.fspath(folder)} is not a folder: correct --debug-dir")

    def output_file(self, suffix: str) -> Path:
        name = os.fspath(self.output)
        if name.endswith("/") or Path(name).name in ("", ".."):
            return Path(name, "trace" + suffix)
        return Path(name.removesuffix(".emutrace").removesuffix(".pftrace") + suffix)


@dataclass(frozen=True)
class RunRequest(TraceOptions):
    """The options of `emutrace run`."""

    command: tuple[str, ...]
    arch: str | None = None
    sysroot: Place | None = None
    qemu: Place | None = None
    environment: Mapping[str, str] | None = None  # By default, ours.
    registers: bool = True  # Without them, stacks rest on return addresses alone.


class Launcher:
    """Finds the QEMU and the sysroot for the program, and for each one that it starts."""

    def __init__(self, request: RunRequest) -> None:
        self._request = request
        self._qemus: dict[Arch, Qemu] = {}
        self.program = find_program(request.command, request.arch)
        self.sysroot = self.sysroot_for(self.program)
        self.qemu = self._qemu_for(self.program.arch)

    def sysroot_for(self, program: Program) -> Path | None:
        return find_sysroot(program, self._chosen(self._request.sysroot, program.arch))

    def first_command(self, drain_arguments: Mapping[str, str]) -> Command:
        given = self._request.environment
        variables = [
            f"{name}={value}" for name, value in (os.environ if given is None else given).items()
        ]
        return self.command(self.program, self.sysroot, variables, drain_arguments)

    def command(
        self,
        program: Program,
        sysroot: Path | None,
        environment: Sequence[str],
        drain_arguments: Mapping[str, str],
    ) -> Command:
        arguments = dict(drain_arguments)
        if self._request.mem:
            arguments["mem"] = "1"
        if not self._request.registers:
            arguments["registers"] = "0"
        return qemu_command(self._qemu_for(program.arch), program, sysroot, environment, arguments)

    def _qemu_for(self, arch: Arch) -> Qemu:
        if arch not in self._qemus:
            self._qemus[arch] = find_qemu(arch, self._chosen(self._request.qemu, arch))
        return self._qemus[arch]

    def _chosen(self, place: Place | None, arch: Arch) -> Path | None:
        """The user's choices are for the first program's architecture."""
        if place is None or arch is not self.program.arch:
            return None
        return Path(place)
