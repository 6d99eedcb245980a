"""The architectures that a VM can have, and Debian's packages for each."""

import os
from dataclasses import dataclass

from emutrace.arch import Arch, by_name
from emutrace.base.errors import EmutraceError

SUITES = ("bookworm", "trixie", "trixie-backports")


@dataclass(frozen=True)
class Packages:
    kernel: str  # The metapackage that depends on a suite's newest kernel.
    emulator: str
    kernel_suites: tuple[str, ...] = SUITES
    emulator_in_bookworm: str | None = None

    def emulator_in(self, suite: str) -> str:
        return (suite == "bookworm" and self.emulator_in_bookworm) or self.emulator


_PACKAGES = {
    "x86_64": Packages("linux-image-cloud-amd64", "qemu-system-x86"),
    "aarch64": Packages("linux-image-cloud-arm64", "qemu-system-arm"),
    "riscv64": Packages(
        "linux-image-riscv64",
        "qemu-system-riscv",
        kernel_suites=SUITES[1:],
        emulator_in_bookworm="qemu-system-misc",
    ),
}
VM_ARCHES = tuple(map(by_name, _PACKAGES))


def packages_for(arch: Arch) -> Packages:
    return _PACKAGES[require_vm_arch(arch).name]


def require_vm_arch(arch: Arch) -> Arch:
    if arch.name not in _PACKAGES:
        raise EmutraceError(
            f"there is no VM for {arch.name}, only for {', '.join(_PACKAGES)}: "
            f"trace {arch.name} programs with `emutrace run`"
        )
    return arch


def vm_arch(name: str | None) -> Arch:
    """Give the architecture of this name, or else the host's, if a VM can have it."""
    if name is not None:
        return require_vm_arch(by_name(name))
    machine = os.uname().machine
    if machine not in _PACKAGES:
        raise EmutraceError(
            f"there is no VM for this host's {machine}: give --arch one of {', '.join(_PACKAGES)}"
        )
    return by_name(machine)


def require_suite(suite: str) -> None:
    if suite not in SUITES:
        raise EmutraceError(f"unknown Debian suite {suite!r}: choose one of {', '.join(SUITES)}")
