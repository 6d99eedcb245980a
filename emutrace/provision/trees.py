"""Where fetched trees lie in the cache."""

from pathlib import Path

from emutrace.arch import Arch
from emutrace.base.cache import cache_folder

# In the top folder of each tree: the Debian packages that were asked for, one a line.
MANIFEST = ".emutrace-packages"


def qemu_tree() -> Path:
    return cache_folder() / "qemu-user"


def built_qemu_tree() -> Path:
    return cache_folder() / "qemu-built"


def sysroot_tree(arch: Arch) -> Path:
    return cache_folder() / f"sysroot-{arch.name}"


def system_qemu_tree(suite: str) -> Path:
    return cache_folder() / f"qemu-system-{suite}"


def kernel_tree(arch: Arch, suite: str) -> Path:
    return cache_folder() / f"kernel-{arch.name}-{suite}"


def busybox_tree(arch: Arch) -> Path:
    return cache_folder() / f"busybox-{arch.name}"


def packages_in(tree: Path) -> frozenset[str]:
    """Give the packages that a tree was fetched with; none if it is not there."""
    try:
        return frozenset((tree / MANIFEST).read_text().split())
    except (FileNotFoundError, NotADirectoryError):
        return frozenset()
