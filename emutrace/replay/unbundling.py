"""From a bundle to a guest that this machine can run."""

import hashlib
import json
import mmap
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from emutrace.base.errors import EmutraceError
from emutrace.provision.debian import SUITES
from emutrace.provision.guest_files import cpio
from emutrace.provision.qemu.search import Qemu
from emutrace.provision.qemu.system import fetched_system_qemu, find_system_qemu
from emutrace.replay import withheld
from emutrace.replay.bundle import LARGEST_LAST, read_bundle
from emutrace.replay.manifest import BadBundle, Manifest
from emutrace.symbols import elf
from emutrace.symbols.kernel import Kernel
from emutrace.vm.guest import Guest, copy_from
from emutrace.vm.naming.known_files import FileSet
from emutrace.vm.naming.software import Software

LONGEST_NAME = 200
MOST_PROGRAMS = 1 << 15  # In an archive. Any more run without names.


@dataclass(frozen=True)
class Unbundled:
    manifest: Manifest
    guest: Guest

    @property
    def other_qemu(self) -> str | None:
        """Say so if it is not the bundle's."""
        ours, theirs = self.guest.qemu.version, self.manifest.qemu_version
        return f"it was made with QEMU {theirs}, and this is {ours}" if ours != theirs else None

    def likely_cause(self, noun: str) -> str:
        """Of a run that did not repeat."""
        if not self.other_qemu and (remedy := withheld.remedy(self.manifest.withheld)):
            return f"{remedy}, and check that QEMU is the same"
        cause = self.other_qemu or f"the {noun} was changed, or this QEMU is another build"
        if not self.other_qemu and self.manifest.hardware.cpus > 1:
            cause = f"a busy host may give the vCPUs other turns, so try again; or {cause}"
        return f"{cause} (see `emutrace fetch qemu --system --help`)"


class Patch(NamedTuple):
    """Bytes that take the place of some in a member."""

    member: str
    offset: int
    data: bytes


def with_our_variables(opened: Unbundled) -> Unbundled:
    variables = (
        replace(each, value=withheld.our_value(each.name, each.size) or each.value)
        if each.is_taken
        else each
        for each in opened.guest.variables
    )
    return replace(opened, guest=replace(opened.guest, variables=tuple(variables)))


def open_bundle(
    file: IO[bytes],
    shown: str,
    qemu: Path | None,
    resources: ExitStack,
    is_workers: bool = False,
    patches: Iterable[Patch] = (),
) -> Unbundled:
    """A worker needs no names, and is sent files that no cache should keep."""
    scratch = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="emutrace-")))
    manifest, members = read_bundle(file, shown, scratch, keeps=not is_workers)
    members, digests, hardware = dict(members), dict(manifest.digests), manifest.hardware
    for patch in patches:
        _apply(patch, members, scratch, shown)
        salt = f"{digests[patch.member]} {patch.offset} ".encode()
        digests[patch.member] = hashlib.blake2b(salt + patch.data, digest_size=16).hexdigest()
    if not members["payload"].stat().st_size >= cpio.TRAILER_BYTES or (
        members["last"].stat().st_size > LARGEST_LAST
    ):
        raise BadBundle(f"{shown} is damaged (its payload): copy it again")
    firmware = scratch / "firmware"
    firmware.mkdir()
    for name in members.keys() & hardware.machine.firmware_files:
        (firmware / name).symlink_to(members[name])
    chosen = _qemu_for(manifest, qemu)
    boot = {name: each for name, each in digests.items() if name not in ("payload", "last")}
    guest = Guest(
        manifest.command,
        replace(chosen, options=("-L", str(firmware), *chosen.options)),
        hardware,
        members["kernel"],
        Software(None) if is_workers else _software(members, digests, scratch, resources),
        json.dumps(boot, sort_keys=True),
        partial(copy_from, members["initramfs"]),
        partial(copy_from, members["image"]) if "image" in members else None,
        partial(copy_from, members["payload"]),
        members.get("vmlinux"),
        seed=manifest.seed,
        last_archive=members["last"].read_bytes(),
        tick_limit=manifest.tick_limit,
        variables=manifest.variables,
        is_confined=not is_workers,
    )
    return Unbundled(manifest, guest)


def _apply(patch: Patch, members: dict[str, Path], scratch: Path, shown: str) -> None:
    name, end = patch.member, patch.offset + len(patch.data)
    if name not in members or end > members[name].stat().st_size:
        raise BadBundle(f"{shown} is damaged (a file lies outside its archive): copy it again")
    if members[name] != (own := scratch / f"patched-{name}"):
        members[name] = shutil.copyfile(members[name], own)
    with own.open("r+b") as file:
        file.seek(patch.offset)
        file.write(patch.data)


def _qemu_for(manifest: Manifest, given: Path | None) -> Qemu:
    """Take the bundle's version if it is at hand, or else the nearest."""
    arch = manifest.hardware.arch
    found = [find_system_qemu(arch, given)]
    if given or found[0].version == manifest.qemu_version:
        return found[0]
    for suite in SUITES:
        with suppress(EmutraceError):
            found.append(find_system_qemu(arch, fetched_system_qemu(arch, suite)))
    wanted = manifest.qemu_version.split(".")
    return max(
        found, key=lambda q: [a == b for a, b in zip(q.version.split("."), wanted, strict=False)]
    )


def _software(
    members: Mapping[str, Path], digests: Mapping[str, str], scratch: Path, resources: ExitStack
) -> Software:
    digest = digests["kernel"] + digests.get("vmlinux", "")
    kernel = Kernel.open(members["kernel"], members.get("vmlinux"), digest=digest)
    resources.enter_context(closing(kernel))
    archives = (members[name] for name in ("payload", "initramfs", "image") if name in members)
    programs = [
        path
        for each in archives
        for path in islice(_extract_programs(each, scratch), MOST_PROGRAMS)
    ]
    return Software(kernel, [FileSet(programs)])


def _extract_programs(archive: Path, scratch: Path) -> Iterator[Path]:
    """Each goes in a folder of its own, under its last name alone."""
    if not archive.stat().st_size:
        return
    with (
        archive.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        # A user's initramfs, which may be compressed, comes before ours.
        is_ours = content[:6] == cpio.MAGIC and content.find(b"emutrace/handshake\0") < 0
        file.seek(0 if is_ours else max(0, content.rfind(b"bin/busybox\0") - cpio.HEADER_BYTES))
        for name, mode, _, at, size in cpio.members_in(file):
            if stat.S_ISREG(mode) and content[at : at + len(elf.MAGIC)] == elf.MAGIC:
                last = PurePosixPath(name).name.encode(errors="replace")[:LONGEST_NAME]
                plain = last.decode(errors="ignore").lstrip(".") or "program"
                path = Path(tempfile.mkdtemp(dir=scratch), plain)
                path.write_bytes(content[at : at + size])
                yield path
