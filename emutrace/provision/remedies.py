"""What to tell a user who lacks a part. That depends on whether the host can fetch."""

import shutil
from typing import NamedTuple

from emutrace.arch import Arch


class Remedy(NamedTuple):
    advice: str  # Completes a sentence.
    command: str | None = None  # The same as one command, where there is one.


def can_fetch() -> bool:
    return all(map(shutil.which, ("apt-get", "dpkg-deb")))


def for_qemu(arch: Arch | None = None) -> Remedy:
    return _run("emutrace fetch qemu") if can_fetch() else for_current_qemu(arch)


def for_current_qemu(arch: Arch | None) -> Remedy:
    return _run("emutrace fetch qemu --build" + (f" --arch {arch.name}" if arch else ""))


def for_sysroot(arch: Arch) -> Remedy:
    without_apt = f"install a C library for {arch.triplet} (`{{}}` needs apt)"
    return _fetch(f"sysroot --arch {arch.name}", without_apt)


def for_system_qemu() -> Remedy:
    without_apt = "install a qemu-system built with --enable-plugins (`{}` needs apt)"
    return _fetch("qemu --system", without_apt)


def for_kernel(arch: Arch) -> Remedy:
    without_apt = "run `{}` on a host with apt, and copy its cache to this one"
    return _fetch(f"kernel --arch {arch.name}", without_apt)


def _fetch(what: str, without_apt: str) -> Remedy:
    """`without_apt` has {} for the command."""
    command = f"emutrace fetch {what}"
    return _run(command) if can_fetch() else Remedy(without_apt.format(command))


def _run(command: str) -> Remedy:
    return Remedy(f"run `{command}`", command)
