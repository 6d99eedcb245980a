"""What is copied into a guest for one run: its program, the user's copies, and what they need."""

import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from emutrace.arch import Arch, require_vm_arch, vm_arch
from emutrace.base.errors import EmutraceError, ProgramNotFound
from emutrace.provision.guest_files import cpio
from emutrace.provision.guest_files.commands import CommandPlacer, PlacedCommand
from emutrace.provision.guest_files.copies import add_copy
from emutrace.provision.guest_files.file_tree import FileTree
from emutrace.provision.guest_files.git_credentials import without_credentials
from emutrace.provision.guest_files.kernel_modules import KernelModule
from emutrace.provision.guest_files.libraries import Linker, PlacedFile
from emutrace.provision.program import Program
from emutrace.provision.sysroot import find_sysroot
from emutrace.symbols import elf


@dataclass(frozen=True)
class Payload:
    arch: Arch
    argv: tuple[str, ...]  # To execute in /work. The first word is an absolute path.
    entries: Mapping[str, cpio.Entry] = field(repr=False)


def plan_payload(
    command: Sequence[str],
    arch_name: str | None = None,
    copies: Sequence[str] = (),
    sysroot: Path | None = None,
) -> Payload:
    """Decide on every file, and read none in full. It may fetch busybox, to learn its applets."""
    wanted = None if arch_name is None else vm_arch(arch_name)
    if not command or not command[0]:
        raise ProgramNotFound("no program was named: give its path, or a command such as `true`")
    if sysroot and not sysroot.is_dir():
        raise EmutraceError(f"the sysroot {sysroot} is not a folder: correct --sysroot, or drop it")
    tree = FileTree()
    for request in copies:
        add_copy(tree, request)
    tree.entries = without_credentials(tree.entries)
    copied = tree.host_files()

    main = CommandPlacer(tree, wanted, sysroot).place(command[0])
    arch = require_vm_arch(main.program.arch)
    _add_libraries(tree, main, copied, sysroot)
    return Payload(arch, (main.path, *command[1:]), tree.entries)


def module_path(module: KernelModule) -> str:
    """Say where a payload puts a module."""
    return f"/lib/modules/{module.name}.ko"


def module_entries(modules: Sequence[KernelModule], arch: Arch) -> dict[str, cpio.Entry]:
    for module in modules:
        if not module.is_for(arch):
            raise EmutraceError(
                f"{module.path} is not for {arch.name}: build it for the guest's kernel"
            )
    return {module_path(each): cpio.regular_file(each.read()) for each in modules}


def _add_libraries(
    tree: FileTree, main: PlacedCommand, copied: Mapping[str, Path], sysroot: Path | None
) -> None:
    arch = main.program.arch
    programs = [(main.program, main.program_path)]
    # A folder may hold scripts and plugins that this run never uses, so those may lack something.
    interpreters, plugins = [], []
    placer = CommandPlacer(tree, arch, sysroot)
    for path, file in _that_may_run(tree, copied):
        if not elf.is_elf_for(file, arch):
            with suppress(EmutraceError):
                script = placer.complete(path, label=str(file))
                interpreters.append((script.program, script.program_path))
        elif (links := elf.linkage_of(file)).loader:
            programs.append((Program(file, (), arch, links.loader, str(file), links.needed), path))
        elif links.needed:
            plugins.append(PlacedFile(file, path))

    linkers: dict[str, Linker] = {}

    def link(program: Program, path: str) -> None:
        if program.loader is None:
            return
        if program.loader not in linkers:
            # One root must serve all that share the loader.
            peers = (each for each, _ in programs if each.loader == program.loader)
            needed = {*program.needed, *(name for each in peers for name in each.needed)}
            is_copied = tree.host_file(program.loader) is not None
            root = _root_for(program._replace(needed=tuple(needed)), sysroot, is_copied)
            linkers[program.loader] = Linker(tree, arch, program.loader, root)
        linkers[program.loader].complete(PlacedFile(program.path.resolve(), path))

    for program, path in programs:
        link(program, path)
    for program, path in interpreters:
        with suppress(EmutraceError):
            link(program, path)
    if first := next(iter(linkers.values()), None):
        for plugin in plugins:
            with suppress(ProgramNotFound):
                first.complete(plugin)


def _that_may_run(tree: FileTree, copied: Mapping[str, Path]) -> Iterator[tuple[str, Path]]:
    for path, file in sorted(copied.items()):
        if tree.entries[path].mode & stat.S_IXUSR or ".so" in file.suffixes:
            yield path, file


def _root_for(program: Program, sysroot: Path | None, is_loader_copied: bool) -> Path | None:
    try:
        return find_sysroot(program, sysroot)
    except ProgramNotFound:
        if is_loader_copied:
            return sysroot.absolute() if sysroot else None
        raise
