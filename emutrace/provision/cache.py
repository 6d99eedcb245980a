"""The user's cache of fetched file trees. Reading it takes no lock and writes nothing."""

import os
import time
from contextlib import suppress
from pathlib import Path

from emutrace.arch import Arch
from emutrace.base.output import cache_folder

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


def probes_folder() -> Path:
    return cache_folder() / "probes"


def private_folder(name: str) -> Path:
    """For guests' data. An earlier release may have left it, and its files, open to others."""
    folder = cache_folder() / name
    with suppress(OSError):  # Using it fails next.
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
    return folder


def packages_in(tree: Path) -> frozenset[str]:
    """Give the packages that a tree was fetched with; none if it is not there."""
    try:
        return frozenset((tree / MANIFEST).read_text().split())
    except (FileNotFoundError, NotADirectoryError):
        return frozenset()


def mark_used(path: Path) -> None:
    """By its time of access, since `file_identity` counts the other."""
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


def forget_the_oldest(folder: Path, kept: int) -> None:
    with suppress(OSError):
        for old in sorted(folder.glob("[!.]*"), key=lambda each: -each.stat().st_atime)[kept:]:
            old.unlink()
            old.with_name(f".{old.name}-lock").unlink(missing_ok=True)


def file_identity(path: Path) -> str:
    """Give a key that changes whenever the file does, without reading it."""
    status = path.stat()
    return f"{path.absolute()}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"
