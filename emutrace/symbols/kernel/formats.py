"""Takes the wrappings off a kernel's file: bzImage, EFI zboot, compression, Image and ELF."""

import re
import struct
from dataclasses import dataclass, replace
from pathlib import Path

from emutrace.arch import ALL, VM_ARCHES, i386, kernel_quirks, x86_64
from emutrace.base.compression import MAX_SIZE, decompressed, is_compressed, room_for
from emutrace.base.errors import EmutraceError
from emutrace.symbols.elf import PT_NOTE, Elf
from emutrace.symbols.kernel import landmarks
from emutrace.symbols.kernel.memory import KernelMemory, flattened, linked

IMAGE_MAGIC_OFFSET = 56
MAX_WRAPPINGS = 3
SECTOR = 512
HEADER_SIZE = 0x268
PVH_NOTE = re.compile(rb"\x04\0\0\0[\x04\x08]\0\0\0\x12\0\0\0Xen\0")


@dataclass(frozen=True)
class KernelImage:
    machine: int
    memory: KernelMemory  # Empty if the payload cannot be decompressed.
    release: str | None
    elf: Elf | None = None
    is_bootable: bool = True  # By QEMU's -kernel, as it is or as boot_copy.
    boot_copy: bytes | None = None
    claimed_size: int = 0  # What a header says that the kernel takes up in memory.

    @property
    def build_id(self) -> str | None:
        return self.elf.build_id if self.elf else landmarks.build_id_in(self.memory.data)


def unwrap(file: Elf | bytes, path: Path) -> KernelImage:
    """An ELF file may come open, since its debug information can be too large to read."""
    if isinstance(file, Elf):
        return _from_elf(file, path)
    data, room = file, room_for(len(file))
    for _ in range(MAX_WRAPPINGS):
        if found := _from_plain(data, path, room):
            is_ready = data is file or found.boot_copy
            return found if is_ready else replace(found, boot_copy=data)
        if data[:2] == b"MZ" and data[4:8] == b"zimg" and len(data) >= 16:
            start, size = struct.unpack_from("<II", data, 8)
            data = data[start : start + size]
        elif not is_compressed(data):
            break
        if (plain := decompressed(data, room)) is None:
            raise EmutraceError(
                f"cannot decompress {path} (it is damaged or too large, or its method is unknown): "
                "give the uncompressed Image or vmlinux"
            )
        data = plain
    raise no_kernel(path)


def no_kernel(path: Path) -> EmutraceError:
    *others, last = (arch.name for arch in VM_ARCHES)
    return EmutraceError(
        f"{path} is no Linux kernel for {', '.join(others)} or {last}: "
        "give a bzImage, Image, vmlinuz or vmlinux"
    )


def _from_plain(data: bytes, path: Path, room: int) -> KernelImage | None:
    if elf := Elf.from_bytes(data):
        return _from_elf(elf, path)
    if data[0x202:0x206] == b"HdrS" and len(data) >= HEADER_SIZE:
        return _from_bzimage(data, path, room)
    for machine, magic in ((arch.elf_machine, arch.kernel.image_magic) for arch in ALL):
        if magic and data.startswith(magic, IMAGE_MAGIC_OFFSET):
            return KernelImage(machine, linked(data, machine), landmarks.release_in(data))
    return None


def _from_elf(elf: Elf, path: Path) -> KernelImage:
    machine, flat = elf.machine, flattened(elf)
    if (release := landmarks.release_in(flat.data)) is None:
        raise no_kernel(path)
    found = KernelImage(machine, linked(flat.data, machine, flat.base), release, elf)
    if (quirks := kernel_quirks(machine)).image_magic:
        return replace(found, boot_copy=flat.data)
    notes = (elf.read(s.offset, min(s.size, MAX_SIZE)) for s in elf.segments if s.kind == PT_NOTE)
    return replace(found, is_bootable=not quirks.needs_pvh or any(map(PVH_NOTE.search, notes)))


def _from_bzimage(data: bytes, path: Path, room: int) -> KernelImage:
    """The offsets are those of the x86 boot protocol."""
    (version_at,) = struct.unpack_from("<H", data, 0x20E)
    start, size = struct.unpack_from("<II", data, 0x248)
    (memory_size,) = struct.unpack_from("<I", data, 0x260)
    start += ((data[0x1F1] or 4) + 1) * SECTOR
    if start + size > len(data):
        raise EmutraceError(f"{path} is cut short: copy or build the kernel again")
    if elf := Elf.from_bytes(decompressed(data[start : start + size], room) or b""):
        return replace(_from_elf(elf, path), is_bootable=True, boot_copy=None)
    version = re.match(rb"\d[!-~]*", data[SECTOR + version_at :][:64])
    return KernelImage(
        machine=(x86_64 if data[0x236] & 1 else i386).ARCH.elf_machine,
        memory=KernelMemory(x86_64.KERNEL.usual_base, b""),
        release=version[0].decode() if version else None,
        claimed_size=min(memory_size, MAX_SIZE),
    )
