"""Finding the folder for QEMU's `-L`: the one that holds a guest's loader and libraries.

`-L` is no chroot. QEMU tries each absolute path under the folder, then on the host. A loader
works only with its own C library, so the danger is always a mixture of two roots.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from emutrace.arch import Arch
from emutrace.base.errors import EmutraceError, ProgramNotFound
from emutrace.provision import links, remedies, trees
from emutrace.provision.program import Program
from emutrace.symbols.elf import is_elf_for

HOST = Path("/")


def find_sysroot(program: Program, explicit: Path | None = None) -> Path | None:
    """Give the program's sysroot, or None if it is static or the host's own files serve."""
    if explicit is not None:
        return _unless_host(_check_chosen(explicit, program))
    loader = program.loader
    if loader is None:
        return None

    def has_loader(root: Path) -> bool:
        return is_elf_for(_under(root, loader), program.arch)

    if (prefix := _from_environment()) and has_loader(prefix):
        return _unless_host(_check_chosen(prefix, program))
    if (tree := _enclosing_tree(program.path, loader)) and has_loader(tree):
        return tree

    lacking = {}
    for root in _candidates(program.arch, has_loader):
        lacking[root] = sum(not _has_library(root, name, program.arch) for name in program.needed)
        if not lacking[root]:
            break
    if not lacking:
        raise ProgramNotFound(
            f"{program.spelled} needs the {program.arch.name} loader {loader}, which was not "
            f"found: {_advice(loader, program.arch)}"
        )
    # What every root lacks may still come from the program's RUNPATH or from LD_LIBRARY_PATH.
    return _unless_host(min(lacking, key=lacking.__getitem__))


def default_sysroot(arch: Arch) -> Path | None:
    """Guess the sysroot for programs that are not known yet; None if none is needed or found."""
    return _unless_host(default_root(arch))


def default_root(arch: Arch) -> Path | None:
    """Give the first root with any loader for `arch`, which may be HOST; None if there is none."""

    def has_loader(root: Path) -> bool:
        found = (str(each.relative_to(root)) for each in _matches(root, "lib*/ld*.so*"))
        return any(is_elf_for(_under(root, each), arch) for each in found)

    if (prefix := _from_environment()) and has_loader(prefix):
        return prefix
    return next(_candidates(arch, has_loader), None)


def _candidates(arch: Arch, has_loader: Callable[[Path], bool]) -> Iterator[Path]:
    if on_host := has_loader(HOST):
        yield HOST
    if has_loader(fetched := trees.sysroot_tree(arch)):
        yield fetched
    # A toolchain's loader reads the host's ld.so.cache, which would hand it the host's libc.
    if not on_host:
        yield from filter(has_loader, _toolchain_roots(arch))


def _toolchain_roots(arch: Arch) -> Iterator[Path]:
    yield Path("/usr", arch.triplet)  # Debian, Ubuntu and Arch.
    any_vendor = f"{arch.triplet.partition('-')[0]}-*linux*"
    # Gentoo; openSUSE and Fedora; Fedora's, one for each release.
    for pattern in (any_vendor, f"{any_vendor}/sys-root", f"{any_vendor}/sys-root/*"):
        yield from _matches(Path("/usr"), pattern)
    yield Path("/usr/gnemul", f"qemu-{arch.qemu}")  # QEMU's own default, and Debian's for it.
    yield Path("/etc/qemu-binfmt", arch.qemu)


def _from_environment() -> Path | None:
    prefix = os.environ.get("QEMU_LD_PREFIX")
    return Path(prefix).absolute() if prefix else None


def _enclosing_tree(program: Path, loader: str) -> Path | None:
    """Find the root file system that the program is part of, if that is not the host's."""
    on_host = Path(loader)
    for folder in program.resolve().parents:
        place = _under(folder, str(on_host.parent))
        # Where /lib leads to /usr/lib, /usr looks like a root too.
        if os.path.lexists(place / on_host.name) and place.resolve() != on_host.parent.resolve():
            return folder
    return None


def _check_chosen(root: Path, program: Program) -> Path:
    if not root.is_dir():
        raise EmutraceError(f"the sysroot {root} is not a folder: correct --sysroot, or drop it")
    # A folder with only a few libraries is fine where the host has the loader.
    loader = program.loader
    if loader and not any(is_elf_for(_under(top, loader), program.arch) for top in (root, HOST)):
        raise ProgramNotFound(
            f"the sysroot {root} has no {program.arch.name} loader {loader}: "
            f"{_advice(loader, program.arch)}"
        )
    return root.absolute()


def _has_library(root: Path, name: str, arch: Arch) -> bool:
    triplets = (f"lib/{each}" for each in (arch.triplet, arch.multiarch) if each)
    folders = (*triplets, f"lib{arch.bits}", "lib")
    paths = (f"{top}/{folder}/{name}" for top in ("", "/usr", "/usr/local") for folder in folders)
    return any(is_elf_for(_under(root, path), arch) for path in paths)


def _advice(loader: str, arch: Arch) -> str:
    own = "name a folder that has it with --sysroot"
    if "musl" in loader:
        return f"{own}, such as an Alpine root (`emutrace fetch sysroot` brings only glibc)"
    return f"{remedies.for_sysroot(arch).advice}, or {own}"


def _matches(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern), reverse=True)  # The newest release first.
    except PermissionError:
        return []


def _under(root: Path, path: str) -> Path:
    """Follow links as the plugin does: within the root, unless their target is only the host's."""
    spelled = root / path.lstrip("/")
    if root == HOST or not os.path.lexists(root / path.lstrip("/").partition("/")[0]):
        return spelled
    inside = links.resolve_under(root, path)
    return inside if os.path.lexists(inside) else spelled


def _unless_host(root: Path | None) -> Path | None:
    return None if root == HOST else root
