"""What to tell a user who lacks a QEMU or a sysroot. That depends on whether the host can fetch."""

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


def _run(command: str) -> Remedy:
    return Remedy(f"run `{command}`", command)
