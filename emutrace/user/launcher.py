"""The QEMU command lines that follow from a run's options."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from emutrace.arch import ALL, Arch
from emutrace.base.output import StrPath
from emutrace.capture.command import Command, Environment, with_program
from emutrace.provision.program import Program, find_program
from emutrace.provision.qemu.choice import qemu_for_program
from emutrace.provision.qemu.search import Qemu, find_qemu
from emutrace.provision.sysroot import default_sysroot, find_sysroot
from emutrace.user.options import Launch, RunOptions

if TYPE_CHECKING:
    from emutrace.user.isolation.layout import Step

# Set for emutrace itself, these can only be meant for the emulator that it starts.
QEMU_SETTINGS = (
    *("QEMU_PLUGIN", "QEMU_SINGLESTEP", "QEMU_ONE_INSN_PER_TB", "QEMU_TB_SIZE"),
    *("QEMU_GUEST_BASE", "QEMU_RESERVED_VA", "QEMU_STACK_SIZE", "QEMU_PAGESIZE"),
)


class Launcher:
    """Finds the QEMU and the sysroot for the program, and for each one that it starts."""

    root = Path("/")  # The guests', until one changes it.
    proc = Path("/proc")  # Where their pids hold.

    def __init__(self, options: RunOptions, launch: Launch) -> None:
        self._options, self.launch = options, launch
        self._qemus: dict[Arch, Qemu] = {}
        self._cpu_models: dict[Arch, list[str]] = {}
        self._settings = {**options.own_variables(), **options.added_variables()}
        self.program = self._find_program()
        self.sysroot = self.sysroot_for(self.program)
        self.qemu = self.qemu_for(self.program)

    def sysroot_for(self, program: Program) -> Path | None:
        return find_sysroot(program, self._chosen(self._options.sysroot, program.arch))

    def qemu_for(self, program: Program) -> Qemu:
        return qemu_for_program(program, self._usual_qemu(program.arch))

    def startable(self, qemu: Qemu, arch: Arch) -> Qemu:
        """Give it as it can be started under the guests' root."""
        return qemu

    def usual_sysroot(self, arch: Arch) -> Path | None:
        return default_sysroot(arch)

    def likely_arches(self) -> Iterable[Arch]:
        """Give those for which it is worth having a QEMU ready."""
        return ALL

    def first_command(self, drain_arguments: Mapping[str, str]) -> Command:
        qemu = self.startable(self.qemu, self.program.arch)
        emulator = self.emulator(self.program.arch, self.sysroot, drain_arguments, qemu)
        argv = (self.launch.argv0 or self.program.argv[0], *self.program.argv[1:])
        program = self.program._replace(argv=argv)
        return with_program(emulator, program, self._real_path(), self._entries())

    def emulator(
        self,
        arch: Arch,
        sysroot: Path | None,
        drain_arguments: Mapping[str, str],
        qemu: Qemu | None = None,
    ) -> Command:
        """Give a QEMU's command up to the program. `qemu` is one to start in place of the usual."""
        qemu = self._with_options(qemu or self.startable(self._usual_qemu(arch), arch), arch)
        options = ["-plugin", qemu.plugin_option(**self._plugin_arguments(drain_arguments))]
        if cpu := self.cpu_for(arch):
            options += ["-cpu", cpu]
        if sysroot:
            options += ["-L", str(sysroot)]
        return Command((*qemu.command, *qemu.options, *options), self._qemu_variables)

    def cpu_for(self, arch: Arch) -> str | None:
        """With --mem, prefer a model on which QEMU reports all that libraries access."""
        if self.launch.cpu is not None:
            return None
        chosen = self.chosen_cpu
        if chosen and (arch is self.program.arch or chosen.partition(",")[0] in self._models(arch)):
            return chosen
        if not self._options.mem or not arch.quirks.plain_cpus:
            return arch.quick_cpu
        return next((each for each in arch.quirks.plain_cpus if each in self._models(arch)), None)

    @property
    def chosen_cpu(self) -> str | None:
        return self._settings.get("QEMU_CPU")

    def on_host(self, path: str) -> Path:
        """Give our way to a file that QEMU knows by this absolute path."""
        return self._same_on_host(Path(path), Path(f"{self.root}{path}"))

    def is_hosts(self, path: str) -> bool:
        """Whether a guest's file comes from the host, and not from an image."""
        return True

    def isolated_layout(self, resources: ExitStack) -> tuple[Sequence[int], str, list["Step"]]:
        """Give the namespaces that an isolated run's lie in, its folder, and its root's steps."""
        from emutrace.user.isolation.layout import Layout, host_mounts
        from emutrace.user.namespace.handle import user_namespace

        folder = str(Path.cwd())
        written = (folder, self._settings.get("HOME", "/"), str(self._real_path().parent))
        layout = Layout(self.root, host_mounts(), written)
        layout.add_tree("/")
        return [user_namespace(resources)], folder, layout.finish()

    @contextmanager
    def within(self, root: Path) -> Iterator[None]:
        """While an isolated run is recorded."""
        before = self.root, self.proc
        self.root, self.proc = root, root / "proc"
        try:
            yield
        finally:
            self.root, self.proc = before

    def _same_on_host(self, original: Path, live: Path) -> Path:
        """Prefer a file's own place on the host, where its debug files may lie beside it."""
        with suppress(OSError):
            if self.root == Path("/") or _version(original) == _version(live):
                return original
        return live

    def _find_program(self) -> Program:
        return find_program(self._options.argv, self._options.arch)

    def _real_path(self) -> Path:
        return self.program.path.resolve()

    def _inherited(self) -> Mapping[str, str]:
        return self._options.own_variables()

    def _entries(self) -> list[str]:
        """Give the program's environment. What was added takes the place of its namesakes."""
        inherited = self._inherited()
        added = {name: f"{name}={value}" for name, value in self._options.added_variables().items()}
        if isinstance(inherited, Environment):
            entries: Sequence[str] = inherited.entries
        else:
            entries = [f"{name}={value}" for name, value in inherited.items()]
        kept = [added.get(each.partition("=")[0], each) for each in entries]
        return [*kept, *(each for each in added.values() if each not in kept)]

    @cached_property
    def _qemu_variables(self) -> tuple[str, ...]:
        """The rest of the environment is the guest's alone. A QEMU that is a script needs PATH."""
        chosen = {
            name.removeprefix("EMUTRACE_"): value
            for name, value in self._settings.items()
            if name.startswith("EMUTRACE_QEMU_") or name in QEMU_SETTINGS
        }
        search_path = os.get_exec_path(self._settings if self.launch.is_isolated else None)
        return tuple(map("=".join, {"PATH": os.pathsep.join(search_path), **chosen}.items()))

    def _models(self, arch: Arch) -> list[str]:
        if arch not in self._cpu_models:
            self._cpu_models[arch] = (
                self._usual_qemu(arch).call("-cpu", "help").stdout.decode().split()
            )
        return self._cpu_models[arch]

    def _with_options(self, qemu: Qemu, arch: Arch) -> Qemu:
        cpu, seed, options = self.launch.cpu, self.launch.seed, list(qemu.options)
        if cpu is not None:
            options += ["-cpu", cpu if cpu and arch is self.program.arch else arch.steady_cpu]
        if seed is not None:
            options += ["-seed", str(seed)]
        return replace(qemu, options=tuple(options))

    def _plugin_arguments(self, drain_arguments: Mapping[str, str]) -> dict[str, str]:
        arguments = dict(drain_arguments)
        if self.launch.seed is not None:
            arguments["seed"] = str(self.launch.seed)
        if self.launch.is_isolated:
            arguments["arena"] = "0"  # The first segment of its IPC namespace.
        if self._options.mem:
            arguments["mem"] = "1"
        return arguments

    def _usual_qemu(self, arch: Arch) -> Qemu:
        if arch not in self._qemus:
            self._qemus[arch] = find_qemu(arch, self._chosen(self._options.qemu, arch))
        return self._qemus[arch]

    def _chosen(self, place: StrPath | None, arch: Arch) -> Path | None:
        """The user's choices are for the first program's architecture."""
        if place is None or arch is not self.program.arch:
            return None
        return Path(place)


def _version(path: Path) -> tuple[int, int]:
    """An overlay keeps these until a file is written, but may renumber its inode."""
    status = path.stat()
    return status.st_size, status.st_ctime_ns
