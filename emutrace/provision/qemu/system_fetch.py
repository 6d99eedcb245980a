"""Fetching Debian's system emulators, and keeping only what the VM architectures need."""

import os
import re
import shutil
from fnmatch import fnmatch
from pathlib import Path

from emutrace.arch import VM_ARCHES, machine_of
from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark
from emutrace.provision import remedies, trees
from emutrace.provision.debian import AptArchive, Unpacker, require_suite
from emutrace.provision.fetch import fetch_once, to_stderr
from emutrace.provision.relocate import relocate
from emutrace.symbols.elf import linkage_of

DEFAULT_SUITE = "bookworm"
FIRMWARE_FOLDER = "usr/share/qemu"
# Debian spreads the firmware over these. Gathered in one, it takes a single `-L`.
FIRMWARE_SOURCES = ("usr/lib/ipxe/qemu", "usr/share/seabios", FIRMWARE_FOLDER)
PACKAGES = [machine_of(arch).packages for arch in VM_ARCHES]
FIRMWARE = ("efi-e1000*.rom", "efi-virtio.rom", *(f for each in PACKAGES for f in each.firmware))
MODULES = ("hw-display-virtio-*.so", *(f"accel-tcg-{arch.qemu}.so" for arch in VM_ARCHES))
LIBRARY_PACKAGE = re.compile(r"z?lib.*")
# The C library loads the first by itself. A plugin built on an old host names the others.
IMPLIED_LIBRARIES = ("libgcc_s.so.1", "libdl.so.2", "libpthread.so.0", "librt.so.1")


def fetch_system_qemu(suite: str = DEFAULT_SUITE, remark: Remark = to_stderr) -> Path:
    """Fetch the system emulators of all VM architectures, and give the root of their tree."""
    require_suite(suite)
    emulators = [(suite == "bookworm" and p.bookworm_emulator) or p.emulator for p in PACKAGES]

    def fill(unpacker: Unpacker, draft: Path) -> list[str]:
        remark(f"fetching {', '.join(emulators)} from Debian {suite}")
        unpacked = unpacker.scratch / "unpacked"
        with unpacker.archive(suite, None) as archive:
            packages = _packages(archive, emulators)
            remark(f"downloading {len(packages)} packages")
            archive.extract(packages, unpacked)
        relocate(unpacked)
        _keep_emulators(unpacked, draft)
        _keep_firmware(unpacked, draft)
        return emulators

    tree = trees.system_qemu_tree(suite)
    fetch_once(tree, fill, remedies.for_system_qemu(), remark)
    return tree


def _packages(archive: AptArchive, emulators: list[str]) -> list[str]:
    """Leave out what only QEMU's other programs and modules need, such as sound and graphics."""
    direct = {name for emulator in emulators for name in archive.dependencies(emulator)}
    libraries = archive.closure(sorted(filter(LIBRARY_PACKAGE.fullmatch, direct)))
    return sorted({*emulators, *direct, *libraries})


def _keep_emulators(unpacked: Path, draft: Path) -> None:
    emulators = [Path("usr/bin", f"qemu-system-{arch.qemu}") for arch in VM_ARCHES]
    loader = Path((linkage_of(unpacked / emulators[0]).loader or "").lstrip("/"))
    triplet = (unpacked / loader).resolve().parent.name
    libraries = Path("usr/lib", triplet)
    modules = [
        path.relative_to(unpacked)
        for pattern in MODULES
        for path in (unpacked / libraries / "qemu").glob(pattern)
    ]
    pending = [loader.name, *IMPLIED_LIBRARIES]
    for path in (*emulators, *modules):
        _keep(unpacked / path, draft / path)
        pending += linkage_of(draft / path).needed
    while pending:
        name = pending.pop()
        if not (kept := draft / libraries / name).exists():
            places = (unpacked / top / triplet / name for top in ("usr/lib", "lib"))
            _keep(next(filter(Path.exists, places), unpacked / libraries / name), kept)
            pending += linkage_of(kept).needed
    (draft / loader).parent.mkdir(parents=True, exist_ok=True)
    (draft / loader).symlink_to(os.path.relpath(libraries / loader.name, loader.parent))


def _keep_firmware(unpacked: Path, draft: Path) -> None:
    for folder in FIRMWARE_SOURCES:
        for path in (unpacked / folder).glob("*"):
            if path.is_file() and any(fnmatch(path.name, pattern) for pattern in FIRMWARE):
                _keep(path, draft / FIRMWARE_FOLDER / path.name)


def _keep(source: Path, target: Path) -> None:
    if not source.is_file():
        raise EmutraceError(f"Debian's packages have no {source.name}: try another --suite")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
