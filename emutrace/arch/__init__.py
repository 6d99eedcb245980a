"""Guest architectures. Every table about one is in its module, and ALL lists them."""

import os
from functools import cache

from emutrace.arch import aarch64, arm, i386, riscv64, s390x, x86_64
from emutrace.arch.base import KERNEL_HALF, Arch, Effect, KernelQuirks, SymbolQuirks, SystemAbi
from emutrace.base.errors import EmutraceError

__all__ = ["KERNEL_HALF", "Arch", "Effect", "SystemAbi"]

ALL = (x86_64.ARCH, aarch64.ARCH, riscv64.ARCH, arm.ARCH, i386.ARCH, s390x.ARCH)
VM_ARCHES = tuple(arch for arch in ALL if arch.machine)


@cache
def by_name(name: str) -> Arch:
    """Find an architecture by its name or an alias, in any case; Docker's `linux/` may lead."""
    wanted = name.strip().lower().removeprefix("linux/")
    for arch in ALL:
        if wanted in (arch.name, *arch.aliases):
            return arch
    raise EmutraceError(f"unknown architecture {name!r}: choose one of {names_of(ALL)}")


def names_of(arches: tuple[Arch, ...]) -> str:
    return ", ".join(arch.name for arch in arches)


def machine_of(arch: Arch) -> SystemAbi:
    if arch.machine is None:
        raise EmutraceError(
            f"there is no VM for {arch.name}, only for {names_of(VM_ARCHES)}: "
            f"trace {arch.name} programs with `emutrace run`"
        )
    return arch.machine


def require_vm_arch(arch: Arch) -> Arch:
    machine_of(arch)
    return arch


def vm_arch(name: str | None) -> Arch:
    """Give the architecture of this name, or else the host's, if a VM can have it."""
    host = os.uname().machine
    if name is None and all(arch.name != host for arch in VM_ARCHES):
        raise EmutraceError(
            f"there is no VM for this host's {host}: give --arch one of {names_of(VM_ARCHES)}"
        )
    return require_vm_arch(by_name(host if name is None else name))


@cache
def symbol_quirks(elf_machine: int) -> SymbolQuirks:
    return next((arch.symbols for arch in ALL if arch.elf_machine == elf_machine), SymbolQuirks())


def kernel_quirks(elf_machine: int) -> KernelQuirks:
    return next((arch.kernel for arch in ALL if arch.elf_machine == elf_machine), KernelQuirks())
