"""Making a tree of unpacked packages work where it lies, without a chroot."""

import os
import shutil
from pathlib import Path

# QEMU shows a guest the sysroot's version of any path that exists there, so these would hide the
# user's own /tmp, /home and so on.
HOSTS_OWN = (
    *("boot", "dev", "home", "media", "mnt", "proc", "root", "run", "srv", "sys", "tmp", "var"),
    *("etc/apt", "etc/dpkg", "etc/fstab", "etc/hostname", "etc/resolv.conf"),
)
# These are meant to hide the host's, which name the host's libraries.
MASKED = ("etc/ld.so.cache", "etc/ld.so.preload")
MERGED_INTO_USR = ("bin", "sbin", "lib", "lib32", "lib64")


def relocate(tree: Path) -> None:
    for name in HOSTS_OWN:
        _remove(tree / name)
    for top, folders, files in os.walk(tree, topdown=False):
        for name in (*folders, *files):
            _make_relative(Path(top, name), tree)
        if not any(Path(top).iterdir()):
            Path(top).rmdir()
    for name in MERGED_INTO_USR:
        if (tree / "usr" / name).is_dir() and not os.path.lexists(tree / name):
            (tree / name).symlink_to(f"usr/{name}")
    (tree / "etc").mkdir(parents=True, exist_ok=True)
    for name in MASKED:
        _remove(tree / name)
        (tree / name).touch()


def _make_relative(link: Path, tree: Path) -> None:
    if link.is_symlink() and (target := link.readlink()).is_absolute():
        link.unlink()
        link.symlink_to(os.path.relpath(f"{tree}{target}", link.parent))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
