"""Boots a guest as far as init's handshake, and keeps that moment for every later run."""

import mmap
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from emutrace.base import cache
from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output
from emutrace.base.text import Remark
from emutrace.capture.drain import Drain
from emutrace.vm.emulator import path_to
from emutrace.vm.guest import HANDSHAKE, Guest, written
from emutrace.vm.start_up import StartUp

BOOT_SEED = 1
KEPT_SNAPSHOTS = 24


def boot_options(guest: Guest, resources: ExitStack) -> tuple[str, ...]:
    return cold_options(guest, path_to(written(guest.whole_initramfs, resources)))


def cold_options(guest: Guest, initramfs: str) -> tuple[str, ...]:
    files = ("-kernel", str(guest.kernel_file), "-initrd", initramfs)
    return (*guest.hardware.options(BOOT_SEED), *files, "-append", guest.hardware.kernel_line)


def board_options(guest: Guest) -> tuple[str, ...]:
    """For a snapshot, which holds all memory. Loading a kernel takes time."""
    hardware = guest.hardware
    kernel = ("-kernel", str(guest.kernel_file), "-append", hardware.kernel_line)
    return (*hardware.options(guest.seed or 0), *kernel * hardware.machine.kernel_adds_devices)


def open_snapshot(
    guest: Guest, resources: ExitStack, timeout: float | None, remark: Remark
) -> IO[bytes]:
    def write(output: Output) -> None:
        remark("booting the guest; later runs will start from a snapshot")
        _boot_and_save(guest, output, timeout)
        _mark_as_running(Path(output.handle))

    path = cache.make_file(_place_of(guest), write, KEPT_SNAPSHOTS)
    return resources.enter_context(path.open("rb"))


def forget_snapshot(guest: Guest) -> None:
    cache.forget(_place_of(guest))


def _place_of(guest: Guest) -> Path:
    return cache.private_folder("snapshots") / guest.snapshot_key


def _boot_and_save(guest: Guest, output: Output, patience: float | None) -> None:
    with ExitStack() as resources:
        options, descriptors = boot_options(guest, resources), []
        if guest.image or guest.is_confined:  # Either takes the plugin.
            descriptors.append(guest.feed(resources, image=True, payload=False).fileno())
            drain = resources.enter_context(Drain())
            options += drain.plugin_options(
                guest.qemu, guest.hardware.arch, feed=str(descriptors[0])
            )
        machine = StartUp(guest, options, descriptors, resources, patience)
        machine.run_to(HANDSHAKE)
        machine.be_patient()
        if not machine.save(output.handle):
            raise machine.emulator.failure(
                f"cannot write a snapshot to {output.path.parent}: free some space"
            )


def _mark_as_running(snapshot: Path) -> None:
    """QEMU saves that the machine was at a breakpoint, and then refuses to restore that."""
    with snapshot.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        at = content.find(b"debug\0\0\0", content.rfind(b"\x0bglobalstate"))
        if at < 0:
            raise EmutraceError("this QEMU's snapshots have an unknown form: try another --qemu")
        content[at : at + 8] = b"running\0"
