"""Guest architectures, one module each."""

from functools import cache

from emutrace.arch import aarch64, arm, i386, riscv64, s390x, x86_64
from emutrace.arch.base import KERNEL_HALF, Arch, Effect, Exit, StackWrite, SystemAbi
from emutrace.base.errors import EmutraceError

__all__ = ["ALL", "KERNEL_HALF", "Arch", "Effect", "Exit", "StackWrite", "SystemAbi", "by_name"]

ALL = (x86_64.ARCH, aarch64.ARCH, riscv64.ARCH, arm.ARCH, i386.ARCH, s390x.ARCH)


@cache
def by_name(name: str) -> Arch:
    """Find an architecture by its name or an alias, in any case; Docker's `linux/` may lead."""
    wanted = name.strip().lower().removeprefix("linux/")
    for arch in ALL:
        if wanted in (arch.name, *arch.aliases):
            return arch
    known = ", ".join(arch.name for arch in ALL)
    raise EmutraceError(f"unknown architecture {name!r}: choose one of {known}")
