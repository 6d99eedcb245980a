"""Puts a guest together from the user's options, the cache and our init."""

import hashlib
import io
import json
import math
import os
import re
import struct
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import IO

from emutrace.arch import VM_ARCHES, Arch, vm_arch
from emutrace.base import cache, native
from emutrace.base.c import FEED_BYTES
from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark, shown_words
from emutrace.provision.guest_files import cpio
from emutrace.provision.guest_files.initramfs import write_initramfs
from emutrace.provision.guest_files.initrd import plain_initrd
from emutrace.provision.guest_files.kernel_modules import KernelModule, resolve_modules
from emutrace.provision.guest_files.payload import module_entries
from emutrace.provision.kernels import fetch_busybox, fetch_kernel, modules_of
from emutrace.provision.qemu.search import Qemu
from emutrace.provision.qemu.system import fetched_system_qemu, find_system_qemu
from emutrace.symbols.kernel import Kernel
from emutrace.vm import launch, seeds
from emutrace.vm.contents import GuestFiles, host_files, plan_contents
from emutrace.vm.guest import HANDSHAKE, Guest
from emutrace.vm.hardware import Hardware, kernel_line
from emutrace.vm.kernel_file import require_whole_kernel
from emutrace.vm.naming.known_files import FileSet
from emutrace.vm.naming.software import Software
from emutrace.vm.options import VmOptions
from emutrace.vm.stdin import Input

PORT_MODULES = ("virtio_pci", "virtio_console")
FAIR_SUITE = "trixie"
WILL_NOT_REPEAT = (
    "with several vCPUs, this QEMU's runs do not repeat: for one whose runs do, run "
    f"`emutrace fetch qemu --system --suite {FAIR_SUITE}`"
)
BASE_MEGABYTES = 768  # For the kernel and the program.


def assemble_guest(
    options: VmOptions, resources: ExitStack, remark: Remark, stdin: Input | None = None
) -> Guest:
    vmlinux = Path(options.vmlinux) if options.vmlinux else None

    def open_kernel(path: Path) -> Kernel:
        return resources.enter_context(closing(Kernel.open(path, vmlinux)))

    file = Path(options.kernel) if options.kernel else None
    if file:
        require_whole_kernel(file)
    kernel = open_kernel(file) if file else None
    contents = _plan_for(kernel, options, remark)
    arch, image = contents.arch, contents.image
    qemu = _choose_qemu(options, arch)
    file = file or fetch_kernel(arch, remark=remark)
    kernel = kernel or open_kernel(file)
    busybox, folder = fetch_busybox(arch, remark), modules_of(file)
    modules = resolve_modules(folder, options.modules)
    owner = (image.user.uid, image.user.gid) if image else (0, 0)
    payload = {
        **contents.payload,
        **module_entries(modules, arch),
        **launch.launch_files(
            contents.preparations, contents.argv, modules, stdin or Input(), owner
        ),
    }

    initrd, own = _checked_initrd(options), _own_files(contents)
    drivers = resolve_modules(folder, PORT_MODULES, optional=True)
    init = (native.IMAGES / "init").read_bytes()
    parts = [cache.file_identity(each) for each in (file, busybox, initrd) if each]
    parts += [each.identity for each in drivers]
    parts += [_digest_of_ours(init, own), image.digest if image else ""]
    files = [FileSet([busybox, *host_files(payload)])]
    if image:
        files.append(FileSet(host_files(contents.image_entries), image.digest.rpartition(":")[2]))
    sysroot = image.root if image else Path(options.sysroot) if options.sysroot else None
    megabytes = options.memory or _megabytes_for(initrd, payload, contents.image_entries)
    shift = seeds.DEFAULT_SHIFT if options.smp == 1 or takes_turns_fairly(qemu) else None
    assert arch.machine
    line, cpu = kernel_line(arch, options.append), options.cpu or arch.machine.cpu
    guest = Guest(
        shown_words(contents.shown_command),
        qemu,
        Hardware(arch, options.smp, megabytes, shift, cpu, line),
        kernel.bootable(),
        Software(kernel, files, sysroot=sysroot),
        json.dumps(parts),
        partial(_write_initramfs, busybox, init, drivers, own),
        partial(cpio.write_archive, entries=contents.image_entries) if image else None,
        partial(cpio.write_archive, entries=payload),
        vmlinux,
        variables=contents.variables,
        initrd=partial(_write_initrd, initrd) if initrd else None,
        sources={name: e.content for name, e in payload.items() if isinstance(e.content, Path)},
    )
    return guest.with_seed(options.seed, options.timeout, options.boot)


def takes_turns_fairly(qemu: Qemu) -> bool:
    """With icount, an older QEMU lets a busy vCPU starve the later ones. Only its version tells."""
    return [int(each) for each in re.findall(r"\d+", qemu.version)[:2]] >= [8, 1]


def _choose_qemu(options: VmOptions, arch: Arch) -> Qemu:
    qemu = find_system_qemu(arch, Path(options.qemu) if options.qemu else None)
    if options.smp > 1 and not options.qemu and not takes_turns_fairly(qemu):
        newer = fetched_system_qemu(arch, FAIR_SUITE)
        return find_system_qemu(arch, newer) if newer.exists() else qemu
    return qemu


def _plan_for(kernel: Kernel | None, options: VmOptions, remark: Remark) -> GuestFiles:
    if kernel is None:
        return plan_contents(options, options.arch, remark)
    found = next((each for each in VM_ARCHES if each.elf_machine == kernel.machine), None)
    if found is None:
        names = ", ".join(each.name for each in VM_ARCHES)
        raise EmutraceError(f"{options.kernel} is for none of {names}: give a kernel that is")
    if options.arch and vm_arch(options.arch) is not found:
        raise EmutraceError(
            f"{options.kernel} is for {found.name}, not {vm_arch(options.arch).name}: "
            "leave out --arch, or give another kernel"
        )
    try:
        return plan_contents(options, found.name, remark)
    except EmutraceError:
        other = plan_contents(options, None, remark).arch
        if other is found:
            raise
        raise EmutraceError(
            f"{options.kernel} is for {found.name}, and {options.image or options.argv[0]} for "
            f"{other.name}: give a kernel and a program for the same architecture"
        ) from None


def _checked_initrd(options: VmOptions) -> Path | None:
    if options.initrd and not Path(options.initrd).is_file():
        raise EmutraceError(f"{options.initrd} is no file: correct --initrd")
    return Path(options.initrd) if options.initrd else None


def _megabytes_for(initrd: Path | None, *archives: Mapping[str, cpio.Entry]) -> int:
    """Files take memory. A power of two, so that few snapshots serve all runs."""
    files = sum(each.size + 4096 for archive in archives for each in archive.values())
    files += 8 * initrd.stat().st_size if initrd else 0
    needed = BASE_MEGABYTES + (5 * files // 4 >> 20)
    return 1 << (needed - 1).bit_length()


def _own_files(contents: GuestFiles) -> dict[str, cpio.Entry]:
    files = {"/emutrace/handshake": cpio.regular_file(_handshake(contents.arch), 0o755)}
    if contents.image:
        blocks = math.ceil(cpio.archive_size(contents.image_entries) / FEED_BYTES)
        files["/emutrace/image-blocks"] = cpio.regular_file(b"%d" % blocks)
    return files


def _digest_of_ours(init: bytes, own: Mapping[str, cpio.Entry]) -> str:
    """Of what in the initramfs may change with emutrace, so that no older snapshot is taken."""
    with io.BytesIO() as archive:
        _write_initramfs(Path(os.devnull), init, (), own, archive)
        return hashlib.blake2b(archive.getvalue(), digest_size=16).hexdigest()


def _write_initrd(initrd: Path, file: IO[bytes]) -> None:
    """Linux may know a form that we don't."""
    file.write(plain_initrd(initrd) or initrd.read_bytes())


def _write_initramfs(
    busybox: Path,
    init: bytes,
    drivers: Sequence[KernelModule],
    own: Mapping[str, cpio.Entry],
    file: IO[bytes],
) -> None:
    write_initramfs(file, busybox, init, drivers)
    cpio.write_archive(file, own)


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
