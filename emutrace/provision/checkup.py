"""What this host has for each guest architecture, and what would fix the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from emutrace.arch import VM_ARCHES, Arch
from emutrace.provision import remedies
from emutrace.provision.kernels import fetched_busybox, fetched_kernel
from emutrace.provision.qemu.search import NoUsableQemu, Qemu, built_qemu, find_qemu, probe
from emutrace.provision.qemu.system import find_system_qemu
from emutrace.provision.sysroot import default_root


@dataclass(frozen=True)
class Finding:
    """Either a path, or a problem with its remedy."""

    path: Path | None = None
    version: str | None = None
    problem: str | None = None
    remedy: remedies.Remedy | None = None
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class VmCheckup:
    qemu: Finding
    kernel: Finding

    @property
    def ready(self) -> bool:
        return not (self.qemu.problem or self.kernel.problem)


@dataclass(frozen=True)
class Checkup:
    arch: Arch
    qemu: Finding
    sysroot: Finding
    vm: VmCheckup | None  # None if no VM has this architecture.
    built_qemu: Finding | None  # None until `fetch qemu --build`.

    @property
    def ready(self) -> bool:
        """Whether `run` has what it needs."""
        return not (self.qemu.problem or self.sysroot.problem)


def check(arch: Arch) -> Checkup:
    vm = None
    if arch in VM_ARCHES:
        vm = VmCheckup(_check_qemu(find_system_qemu, arch), _check_kernel(arch))
    built = _check_qemu(_probe_built, arch) if built_qemu(arch).exists() else None
    return Checkup(arch, _check_qemu(find_qemu, arch), _check_sysroot(arch), vm, built)


def _probe_built(arch: Arch) -> Qemu:
    try:
        return probe(built_qemu(arch))
    except NoUsableQemu as refusal:
        advice = f"remove it, and {remedies.for_current_qemu(arch).advice}"
        raise NoUsableQemu(refusal.reason, advice) from None


def _check_qemu(find: Callable[[Arch], Qemu], arch: Arch) -> Finding:
    try:
        qemu = find(arch)
        return Finding(qemu.path, qemu.version, remarks=qemu.remarks)
    except NoUsableQemu as refusal:
        return Finding(problem=refusal.reason, remedy=refusal.remedy)


def _check_kernel(arch: Arch) -> Finding:
    image = fetched_kernel(arch)
    if image and fetched_busybox(arch):
        return Finding(image)
    problem = "its busybox is not fetched yet" if image else "not fetched yet"
    return Finding(problem=problem, remedy=remedies.for_kernel(arch))


def _check_sysroot(arch: Arch) -> Finding:
    if root := default_root(arch):
        return Finding(root)
    return Finding(
        problem="none found, so only static programs run", remedy=remedies.for_sysroot(arch)
    )
