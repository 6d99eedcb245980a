"""Starts a program, and each one that it starts, inside a container image."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from emutrace.arch import Arch, by_name
from emutrace.base.errors import EmutraceError, ProgramNotFound
from emutrace.base.text import Remark
from emutrace.capture.command import Command
from emutrace.provision import links
from emutrace.provision.container import CHECKOUT, ContainerImage
from emutrace.provision.container.portable_qemu import copy_qemu
from emutrace.provision.program import Program, resolve_exec
from emutrace.provision.qemu.search import Qemu
from emutrace.symbols.elf import is_elf_for
from emutrace.user.image_files import ImageFiles
from emutrace.user.isolation.layout import Layout, Step
from emutrace.user.launcher import Launcher
from emutrace.user.namespace import TOOLS, Namespace
from emutrace.user.options import Launch, RunOptions


class ImageLauncher(Launcher):
    def __init__(
        self,
        options: RunOptions,
        launch: Launch,
        image: ContainerImage,
        resources: ExitStack,
        remark: Remark,
    ) -> None:
        self._image = image
        self._copies: dict[tuple[Arch, Qemu], Qemu] = {}
        folder = image.folder_to_start_in(options.workdir)
        self._namespace = resources.enter_context(closing(Namespace(image, folder)))
        self._files, self.root = ImageFiles(image, self._namespace), self._namespace.root
        if not self._namespace.is_writable:
            remark(f"this host has no overlay to offer: only {CHECKOUT} and /tmp can be written")
        if not Path(self._files.locate_at_start(".")).is_dir():
            raise EmutraceError(f"{folder} is no folder in the image: name one with --workdir")
        super().__init__(options, launch)

    def sysroot_for(self, program: Program) -> Path:
        """QEMU needs none in there, but debug files are sought in it."""
        loader = program.loader
        if loader and not is_elf_for(Path(self._files.locate_at_start(loader)), program.arch):
            raise ProgramNotFound(
                f"{program.spelled} needs the {program.arch.name} loader {loader}, which the image "
                "lacks: build it for this image, or link it statically"
            )
        return self._image.root

    def startable(self, qemu: Qemu, arch: Arch) -> Qemu:
        if (arch, qemu) not in self._copies:
            is_second = arch in self.likely_arches()
            name = f"{arch.name}-{qemu.version}" if is_second else arch.name
            self._copies[arch, qemu] = copy_qemu(
                qemu, self._namespace.tools / name, f"{TOOLS}/{name}"
            )
        return self._copies[arch, qemu]

    def usual_sysroot(self, arch: Arch) -> None:
        return None

    def likely_arches(self) -> Iterable[Arch]:
        return {arch for arch, _ in self._copies}

    def first_command(self, drain_arguments: Mapping[str, str]) -> Command:
        spaces, folder = self._namespace.spaces, self._namespace.working_directory
        return super().first_command(drain_arguments)._replace(namespaces=spaces, folder=folder)

    def emulator(
        self,
        arch: Arch,
        sysroot: Path | None,
        drain_arguments: Mapping[str, str],
        qemu: Qemu | None = None,
    ) -> Command:
        return super().emulator(arch, None, drain_arguments, qemu)

    def on_host(self, path: str) -> Path:
        live = Path(f"{self.root}{path}")
        with suppress(OSError, EmutraceError):
            live = links.resolve_under(self.root, path)
            return self._same_on_host(self._files.on_host(path), live)
        return live

    def is_hosts(self, path: str) -> bool:
        return Path(path).is_relative_to(CHECKOUT)

    def isolated_layout(self, resources: ExitStack) -> tuple[Sequence[int], str, list[Step]]:
        namespace = self._namespace
        layout = Layout(self.root, namespace.mounts_in_checkout(), [namespace.working_directory])
        layout.add_overlay("/")
        layout.add_scratch("/tmp")
        layout.add_read_only(TOOLS)
        layout.add_scratch(CHECKOUT)
        layout.add_tree(CHECKOUT)
        return namespace.spaces, namespace.working_directory, layout.finish()

    def _find_program(self) -> Program:
        options = self._options
        words = self._image.command(options.argv, options.entrypoint)
        search_path = {**self._inherited(), **options.added_variables()}["PATH"]
        spelled = self._files.look_up(words[0], search_path)
        wanted = None if options.arch is None else by_name(options.arch)
        return resolve_exec(spelled, words, self._files.locate_at_start, wanted)

    def _real_path(self) -> Path:
        return Path(self._files.guest_path(self.program.path))

    def _inherited(self) -> Mapping[str, str]:
        return self._image.environment

    def _plugin_arguments(self, drain_arguments: Mapping[str, str]) -> dict[str, str]:
        groups = "".join(f"+{each}" for each in self._image.user.groups)
        return {**super()._plugin_arguments(drain_arguments), "groups": groups}
