"""Everything that decides what a `vm` guest does: its machine, kernel, initramfs and payload."""

import hashlib
import json
import re
import shutil
import struct
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from emutrace import arch as arches
from emutrace import native
from emutrace.arch import Arch
from emutrace.errors import EmutraceError
from emutrace.guest import cache, cpio
from emutrace.guest.initramfs import write_initramfs
from emutrace.guest.kernel_modules import KernelModule, resolve_modules
from emutrace.guest.kernels import fetch_busybox, fetch_kernel, modules_of
from emutrace.guest.payload import Payload, plan_payload
from emutrace.guest.qemu import Qemu
from emutrace.guest.system_qemu import fetched_system_qemu, find_system_qemu
from emutrace.guest.vm_arches import VM_ARCHES, vm_arch
from emutrace.record.hardware import Hardware
from emutrace.symbols.kernel import Kernel
from emutrace.tracing.machine.launch import Launch, shift_for
from emutrace.tracing.machine.naming import Software
from emutrace.tracing.machine.request import VmRequest
from emutrace.tracing.session import Remark

HANDSHAKE = 0x2E_7E7E_0078  # The entry of a program that init runs. No other code lies there.
PORT_MODULES = ("virtio_pci", "virtio_console")
FAIR_SUITE = "trixie"
WILL_NOT_REPEAT = (
    "with several vCPUs, this QEMU's runs do not repeat: for one whose runs do, run "
    f"`emutrace fetch qemu --system --suite {FAIR_SUITE}`"
)
BASE_MEGABYTES, LEAST_MEGABYTES = 256, 512


@dataclass(frozen=True)
class Guest:
    qemu: Qemu
    hardware: Hardware
    kernel_file: Path
    software: Software
    identity: str  # Changes with the kernel and the initramfs.
    write_initramfs: Callable[[BinaryIO], None]
    launch: Launch

    @property
    def snapshot_key(self) -> str:
        qemu = (cache.file_identity(self.qemu.path), self.qemu.version)
        facts = (*qemu, self.identity, self.hardware.options(0))
        return hashlib.blake2b(json.dumps(facts).encode(), digest_size=16).hexdigest()


def prepare_guest(request: VmRequest, resources: ExitStack, remark: Remark) -> Guest:
    vmlinux = Path(request.vmlinux) if request.vmlinux else None

    def open_kernel(image: Path) -> Kernel:
        return resources.enter_context(closing(Kernel.open(image, vmlinux)))

    image = Path(request.kernel) if request.kernel else None
    kernel = open_kernel(image) if image else None
    sysroot = Path(request.sysroot) if request.sysroot else None
    plan = partial(plan_payload, request.command, copies=request.copies, sysroot=sysroot)
    payload = plan(request.arch) if kernel is None else _plan_for(kernel, request, plan)
    arch = payload.arch
    qemu = _choose_qemu(request, arch)
    image = image or fetch_kernel(arch, progress=remark)
    kernel = kernel or open_kernel(image)
    busybox, folder = fetch_busybox(arch, remark), modules_of(image)
    modules = resolve_modules(folder, request.modules)
    if modules:
        payload = plan(arch.name, modules=modules)

    initrd = _checked_initrd(request)
    drivers = resolve_modules(folder, PORT_MODULES, optional=True)
    init = (native.IMAGES / "init").read_bytes()
    files = [cache.file_identity(each) for each in (image, busybox, initrd) if each]
    identity = json.dumps([*files, *(each.identity for each in drivers), init.decode()])
    launch = Launch(payload, modules, request.added_variables(), request.stdin, request.seed)
    megabytes = request.memory or _megabytes_for(launch.size, initrd)
    shift = shift_for(request.seed) if request.smp == 1 or _takes_turns_fairly(qemu) else None
    return Guest(
        qemu,
        Hardware(arch, request.smp, megabytes, shift, request.cpu, request.append),
        kernel.bootable(),
        Software(kernel, [busybox, *payload.files.values()], sysroot=sysroot),
        identity,
        partial(_write_initramfs, arch, initrd, busybox, init, drivers),
        launch,
    )


def _choose_qemu(request: VmRequest, arch: Arch) -> Qemu:
    qemu = find_system_qemu(arch, Path(request.qemu) if request.qemu else None)
    if request.smp > 1 and not request.qemu and not _takes_turns_fairly(qemu):
        newer = fetched_system_qemu(arch, FAIR_SUITE)
        return find_system_qemu(arch, newer) if newer.exists() else qemu
    return qemu


def _takes_turns_fairly(qemu: Qemu) -> bool:
    """With icount, an older QEMU lets a busy vCPU starve the later ones. Nothing but the version
    tells."""
    return [int(each) for each in re.findall(r"\d+", qemu.version)[:2]] >= [8, 1]


def _plan_for(kernel: Kernel, request: VmRequest, plan: Callable[[str], Payload]) -> Payload:
    found = next((each for each in VM_ARCHES if each.elf_machine == kernel.machine), None)
    if found is None:
        names = ", ".join(each.name for each in VM_ARCHES)
        raise EmutraceError(f"{request.kernel} is for none of {names}: give a kernel that is")
    if request.arch and vm_arch(request.arch) is not found:
        raise EmutraceError(
            f"{request.kernel} is for {found.name}, not {arches.by_name(request.arch).name}: "
            "leave out --arch, or give another kernel"
        )
    try:
        return plan(found.name)
    except EmutraceError:
        other = plan_payload(request.command, copies=request.copies).arch
        if other is found or "/" not in request.command[0]:
            raise
        raise EmutraceError(
            f"{request.kernel} is for {found.name}, and {request.command[0]} for {other.name}: "
            "give a kernel and a program for the same architecture"
        ) from None


def _checked_initrd(request: VmRequest) -> Path | None:
    if request.initrd and not Path(request.initrd).is_file():
        raise EmutraceError(f"{request.initrd} is no file: correct --initrd")
    return Path(request.initrd) if request.initrd else None


def _megabytes_for(payload_bytes: int, initrd: Path | None) -> int:
    """Files may take half of the memory. A power of two, so that few snapshots serve all runs."""
    unpacked = 4 * initrd.stat().st_size if initrd else 0
    needed = BASE_MEGABYTES + (5 * (payload_bytes + unpacked) // 2 >> 20)
    return max(LEAST_MEGABYTES, 1 << (needed - 1).bit_length())


def _write_initramfs(
    arch: Arch,
    initrd: Path | None,
    busybox: Path,
    init: bytes,
    drivers: Sequence[KernelModule],
    file: BinaryIO,
) -> None:
    """Linux unpacks one archive after the other, so ours goes over the user's."""
    if initrd:
        with initrd.open("rb") as given:
            shutil.copyfileobj(given, file)
        file.write(bytes(8 - file.tell() % 4))
    write_initramfs(file, busybox, init, drivers)
    cpio.write_archive(file, {"/emutrace/handshake": cpio.regular_file(_handshake(arch), 0o755)})


def _handshake(arch: Arch) -> bytes:
    """The smallest ELF program: a header, one segment, and code that exits."""
    assert arch.machine
    header, segment = struct.Struct("<7s9xHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ")
    start, code = HANDSHAKE - header.size - segment.size, arch.machine.exit_code
    size = header.size + segment.size + len(code)
    sizes = (header.size, segment.size, 1, 0, 0, 0)
    return (
        header.pack(b"\x7fELF\2\1\1", 2, arch.elf_machine, 1, HANDSHAKE, header.size, 0, 0, *sizes)
        + segment.pack(1, 5, 0, start, start, size, size, 1 << 16)
        + code
    )
