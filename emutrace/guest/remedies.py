"""What to tell a user who lacks a part. That depends on whether the host can fetch."""

import shutil
from dataclasses import dataclass

from emutrace.arch import Arch


@dataclass(frozen=True)
class Remedy:
    advice: str  # Completes a sentence.
    command: str | None = None  # The same as one command, where there is one.


def can_fetch() -> bool:
    return all(map(shutil.which, ("apt-get", "dpkg-deb")))


def for_qemu() -> Remedy:
    if can_fetch():
        return _run("emutrace fetch qemu")
    return Remedy(
        "install a dynamically linked qemu-user (Arch's and Nix's are), or build QEMU with "
        "--enable-plugins; `emutrace fetch qemu` needs apt"
    )


def for_sysroot(arch: Arch) -> Remedy:
    command = f"emutrace fetch sysroot --arch {arch.name}"
    if can_fetch():
        return _run(command)
    return Remedy(f"install a C library for {arch.triplet} (`{command}` needs apt)")


def for_system_qemu() -> Remedy:
    command = "emutrace fetch qemu --system"
    if can_fetch():
        return _run(command)
    return Remedy(f"install a qemu-system built with --enable-plugins (`{command}` needs apt)")


def for_kernel(arch: Arch) -> Remedy:
    command = f"emutrace fetch kernel --arch {arch.name}"
    if can_fetch():
        return _run(command)
    return Remedy(f"run `{command}` on a host with apt, and copy its cache to this one")


def _run(command: str) -> Remedy:
    return Remedy(f"run `{command}`", command)
