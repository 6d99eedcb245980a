"""Everything that decides what a `vm` guest does."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO

from emutrace.base import cache
from emutrace.base.c import FEED_BYTES
from emutrace.provision.guest_files import cpio
from emutrace.provision.qemu.search import Qemu
from emutrace.vm import launch, seeds
from emutrace.vm.emulator import path_to, scratch_file
from emutrace.vm.hardware import Hardware
from emutrace.vm.naming.software import Software
from emutrace.vm.variables import EnvironmentVariable, for_the_plugin

HANDSHAKE = 0x2E_7E7E_0078  # The entry of a program that init runs. No other code lies there.

Archive = Callable[[IO[bytes]], None]  # Writes one.


def copy_from(path: Path, file: IO[bytes]) -> None:
    with path.open("rb") as source:
        shutil.copyfileobj(source, file)


def written(archive: Archive, resources: ExitStack) -> IO[bytes]:
    archive(file := scratch_file(resources))
    file.flush()
    return file


def archive_in(file: IO[bytes]) -> Archive:
    return partial(copy_from, Path(path_to(file)))


@dataclass(frozen=True)
class Guest:
    command: tuple[str, ...]  # For show.
    qemu: Qemu
    hardware: Hardware
    kernel_file: Path
    software: Software
    identity: str  # Changes with the kernel, the initramfs and the image.
    initramfs: Archive
    image: Archive | None
    payload: Archive
    vmlinux: Path | None = None
    seed: int | None = None
    last_archive: bytes = launch.last_archive(None)
    tick_limit: int = 0
    variables: tuple[EnvironmentVariable, ...] = ()
    initrd: Archive | None = None  # The user's.
    sources: Mapping[str, Path] = field(default_factory=dict)  # Of the payload's files.
    is_confined: bool = False  # It came in a file, and may be a stranger's.

    @property
    def snapshot_key(self) -> str:
        qemu = (cache.file_identity(self.qemu.path), self.qemu.banner)
        facts = (*qemu, self.identity, self.hardware.options(0), self.hardware.kernel_line)
        return hashlib.blake2b(json.dumps(facts).encode(), digest_size=16).hexdigest()

    def with_seed(self, seed: int | None, timeout: float | None, is_boot: bool = False) -> "Guest":
        """With a seed, `timeout` is kept in the guest's own time."""
        shift = None if self.hardware.shift is None else seeds.shift_for(seed)
        has_ticks = timeout and seed is not None and shift is not None
        cpus, line = self.hardware.cpus, self.hardware.kernel_line.removesuffix(seeds.LATE_CPUS)
        line += seeds.LATE_CPUS * (cpus > 1 and seed is not None)
        return replace(
            self,
            hardware=replace(self.hardware, shift=shift, kernel_line=line),
            seed=seed,
            last_archive=launch.last_archive(seed, cpus, is_boot),
            tick_limit=seeds.tick_limit(timeout or 0) if has_ticks else 0,
        )

    def with_fixed_payload(self, resources: ExitStack) -> "Guest":
        """Read the host's files now, so that every run gets the same whatever becomes of them."""
        return replace(self, payload=archive_in(written(self.payload, resources)))

    def whole_initramfs(self, file: IO[bytes]) -> None:
        """Linux unpacks one archive after the other, so ours goes over the user's."""
        if self.initrd:
            self.initrd(file)
            file.write(bytes(8 - file.tell() % 4))
        self.initramfs(file)

    def feed(self, resources: ExitStack, *, image: bool, payload: bool) -> IO[bytes]:
        """Give a file with the variables, and then what init will ask the plugin for."""
        file = scratch_file(resources)
        start = file.write(for_the_plugin(self.variables if payload else ()))
        if image and self.image:
            self.image(file)
            file.write(bytes((start - file.tell()) % FEED_BYTES))
        if payload:
            self.payload(file)
            file.truncate(file.seek(-cpio.TRAILER_BYTES, os.SEEK_CUR))
            file.write(self.last_archive)
        file.flush()
        return file
