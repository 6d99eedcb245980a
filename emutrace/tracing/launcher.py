"""The QEMU command lines that follow from a request."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from emutrace import syscalls
from emutrace.arch import Arch
from emutrace.files import Place
from emutrace.guest.program import Program, find_program
from emutrace.guest.qemu import Qemu, find_qemu
from emutrace.guest.sysroot import find_sysroot
from emutrace.record.command import Command, qemu_command
from emutrace.tracing import host_processes
from emutrace.tracing.request import RunRequest


class Launcher:
    """Finds the QEMU and the sysroot for the program, and for each one that it starts."""

    def __init__(self, request: RunRequest) -> None:
        self._request = request
        self._qemus: dict[Arch, Qemu] = {}
        self._cpus: dict[Arch, str | None] = {}
        self.program = self._find_program()
        self.sysroot = self.sysroot_for(self.program)
        self.qemu = self._qemu_for(self.program.arch)

    def sysroot_for(self, program: Program) -> Path | None:
        return find_sysroot(program, self._chosen(self._request.sysroot, program.arch))

    def first_command(self, drain_arguments: Mapping[str, str]) -> Command:
        variables = [f"{name}={value}" for name, value in self._environment().items()]
        argv = (self._request.argv0 or self.program.argv[0], *self.program.argv[1:])
        program = self.program._replace(argv=argv)
        return self.command(program, self.sysroot, variables, drain_arguments)

    def command(
        self,
        program: Program,
        sysroot: Path | None,
        environment: Sequence[str],
        drain_arguments: Mapping[str, str],
    ) -> Command:
        qemu = self._with_options(self._qemu_to_start(program.arch), program.arch)
        arguments = self._plugin_arguments(drain_arguments, program.arch)
        hidden, cpu = self._hidden_from_qemu(), self.cpu_for(program.arch)
        return qemu_command(qemu, program, sysroot, environment, arguments, hidden, cpu)

    def cpu_for(self, arch: Arch) -> str | None:
        """With --mem, prefer a model on which QEMU reports all that libraries access."""
        if self._request.cpu is not None:
            return None
        if not self._request.mem or not arch.quirks.plain_cpus:
            return None if self.chosen_cpu else arch.quick_cpu
        if arch not in self._cpus:
            models = self._qemu_for(arch).call("-cpu", "help").stdout.decode().split()
            self._cpus[arch] = next((m for m in arch.quirks.plain_cpus if m in models), None)
        return self.chosen_cpu or self._cpus[arch]

    @property
    def chosen_cpu(self) -> str | None:
        return {**self._request.own_variables(), **self._request.added_variables()}.get("QEMU_CPU")

    def locate(self, pid: int, own_program: Path, sysroot: Path | None, path: str) -> str:
        return host_processes.locate(pid, own_program, sysroot, path)

    def as_seen_after_exec(self, program: Program, pid: int) -> Program:
        return host_processes.as_seen_after_exec(program, pid)

    def on_host(self, path: str) -> Path:
        """Give our way to a file that QEMU knows by this absolute path."""
        return Path(path)

    def _find_program(self) -> Program:
        return find_program(self._request.command, self._request.arch)

    def _environment(self) -> Mapping[str, str]:
        return {**self._request.own_variables(), **self._request.added_variables()}

    def _hidden_from_qemu(self) -> Sequence[str]:
        return ()

    def _qemu_to_start(self, arch: Arch) -> Qemu:
        return self._qemu_for(arch)

    def _with_options(self, qemu: Qemu, arch: Arch) -> Qemu:
        cpu, seed, options = self._request.cpu, self._request.seed, list(qemu.options)
        if cpu is not None:
            options += ["-cpu", cpu if cpu and arch is self.program.arch else arch.steady_cpu]
        if seed is not None:
            options += ["-seed", str(seed)]
        return replace(qemu, options=tuple(options))

    def _plugin_arguments(self, drain_arguments: Mapping[str, str], arch: Arch) -> dict[str, str]:
        arguments = dict(drain_arguments)
        if self._request.seed is not None:
            numbers = {name: str(number) for number, name in syscalls.names(arch).items()}
            arguments |= {name: numbers[name] for name in ("getrandom", "read")}
            arguments["seed"] = str(self._request.seed)
        if self._request.mem:
            arguments["mem"] = "1"
        if not self._request.registers:
            arguments["registers"] = "0"
        return arguments

    def _qemu_for(self, arch: Arch) -> Qemu:
        if arch not in self._qemus:
            self._qemus[arch] = find_qemu(arch, self._chosen(self._request.qemu, arch))
        return self._qemus[arch]

    def _chosen(self, place: Place | None, arch: Arch) -> Path | None:
        """The user's choices are for the first program's architecture."""
        if place is None or arch is not self.program.arch:
            return None
        return Path(place)
