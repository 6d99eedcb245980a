"""What this host has for each guest architecture, and what would fix the rest."""

from dataclasses import dataclass
from pathlib import Path

from emutrace.arch import Arch
from emutrace.guest import remedies
from emutrace.guest.qemu import NoUsableQemu, find_qemu
from emutrace.guest.sysroot import default_root


@dataclass(frozen=True)
class Finding:
    """Either a path, or a problem with its remedy."""

    path: Path | None = None
    version: str | None = None
    problem: str | None = None
    remedy: remedies.Remedy | None = None


@dataclass(frozen=True)
class Checkup:
    arch: Arch
    qemu: Finding
    sysroot: Finding

    @property
    def ready(self) -> bool:
        return not (self.qemu.problem or self.sysroot.problem)


def check(arch: Arch) -> Checkup:
    return Checkup(arch, _check_qemu(arch), _check_sysroot(arch))


def _check_qemu(arch: Arch) -> Finding:
    try:
        qemu = find_qemu(arch)
        return Finding(qemu.path, qemu.version)
    except NoUsableQemu as refusal:
        return Finding(problem=refusal.reason, remedy=refusal.remedy)


def _check_sysroot(arch: Arch) -> Finding:
    if root := default_root(arch):
        return Finding(root)
    return Finding(
        problem="none found, so only static programs run", remedy=remedies.for_sysroot(arch)
    )
