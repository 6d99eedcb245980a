"""Boots a guest as far as init's handshake, and keeps that moment for every later run."""

import mmap
import os
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from emutrace.errors import EmutraceError
from emutrace.files import Output
from emutrace.guest import cache, publish
from emutrace.record.emulator import Emulator, path_to, scratch_file
from emutrace.record.gdb_stub import set_breakpoint, stub_options
from emutrace.record.monitor import Monitor, QMPError
from emutrace.tracing.machine.console import panic_in
from emutrace.tracing.machine.guest import HANDSHAKE, Guest
from emutrace.tracing.session import Remark

BOOT_SEED = 1
BOOT_SECONDS = 300.0
KEPT_SNAPSHOTS = 24
POLL_SECONDS = 0.01


def boot_options(guest: Guest, resources: ExitStack) -> tuple[str, ...]:
    initramfs = scratch_file(resources)
    guest.write_initramfs(cast(BinaryIO, initramfs))
    initramfs.flush()
    files = ("-kernel", str(guest.kernel_file), "-initrd", path_to(initramfs))
    return (*guest.hardware.options(BOOT_SEED), *files)


def restore_options(guest: Guest, snapshot: IO[bytes]) -> tuple[str, ...]:
    """The kernel only gives the board the shape that it had: the snapshot holds all memory."""
    options = guest.hardware.options(guest.launch.seed or 0)
    files = ("-kernel", str(guest.kernel_file))
    return (*options, *files, "-incoming", f"exec:cat {path_to(snapshot)}")


def open_snapshot(
    guest: Guest, resources: ExitStack, timeout: float | None, remark: Remark
) -> IO[bytes]:
    path = cache.cache_folder() / "snapshots" / guest.snapshot_key
    with ExitStack() as making:
        if not path.exists():
            try:
                making.enter_context(publish.locked(path, lambda: None))
            except EmutraceError:  # A cache that is read-only only costs time.
                path = Path(resources.enter_context(tempfile.TemporaryDirectory()), "snapshot")
        if not path.exists():
            remark("booting the guest; later runs will start from a snapshot")
            with Output(path) as output:
                _boot_and_save(guest, output, timeout or BOOT_SECONDS)
                _mark_as_running(Path(output.handle))
                output.publish()
            _forget_the_oldest(path.parent)
    with suppress(OSError):
        os.utime(path)
    return resources.enter_context(path.open("rb"))


def _boot_and_save(guest: Guest, output: Output, patience: float) -> None:
    deadline = time.monotonic() + patience
    with ExitStack() as resources:
        emulator = Emulator(guest.qemu, resources)
        stub, far_stub = map(resources.enter_context, socket.socketpair())
        options = (*boot_options(guest, resources), *stub_options(far_stub.fileno()))
        emulator.start(options, [far_stub.fileno()])
        far_stub.close()
        monitor = resources.enter_context(Monitor(emulator.qmp))

        def wait_until(is_done: Callable[[], bool]) -> None:
            while not is_done():
                emulator.poll()
                if emulator.interrupted_by:
                    raise KeyboardInterrupt
                if emulator.status is not None:
                    raise emulator.failure(_why_it_ended(guest, emulator))
                if time.monotonic() > deadline:
                    raise emulator.failure(
                        f"the guest did not boot in {patience:g} s: check the kernel's "
                        "configuration, or see where it is with --boot --timeout 20"
                    )
                time.sleep(POLL_SECONDS)

        def ask(command: str, **arguments: object) -> Any:
            answer = monitor.ask(command, **arguments)
            wait_until(answer.done)
            if isinstance(error := answer.exception(), QMPError) and hasattr(error, "error_class"):
                raise emulator.failure(f"QEMU refused {command} ({error}): try another --qemu")
            wait_until(lambda: not error)  # QEMU is on its way out.
            return answer.result()

        stub.settimeout(patience)
        is_set = set_breakpoint(stub, HANDSHAKE)
        wait_until(lambda: is_set)
        ask("cont")
        wait_until(lambda: "STOP" in monitor.events)
        if "SHUTDOWN" in monitor.events:
            raise emulator.failure(_why_it_ended(guest, emulator))
        ask("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        ask("migrate", uri=f"exec:cat >{output.handle}")
        while (state := ask("query-migrate").get("status")) not in ("completed", "failed"):
            deadline += POLL_SECONDS
        if state == "failed":
            raise emulator.failure(
                f"cannot write a snapshot to {output.path.parent}: free some space"
            )
        monitor.ask("quit")  # It first waits for the last bytes to be written.
        while emulator.status is None:
            time.sleep(POLL_SECONDS)
            emulator.poll()


def _mark_as_running(snapshot: Path) -> None:
    """QEMU saves that the machine was at a breakpoint, and then refuses to restore that."""
    with snapshot.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        at = content.find(b"debug\0\0\0", content.rfind(b"\x0bglobalstate"))
        if at < 0:
            raise EmutraceError("this QEMU's snapshots have an unknown form: try another --qemu")
        content[at : at + 8] = b"running\0"


def _why_it_ended(guest: Guest, emulator: Emulator) -> str:
    if panic := panic_in(emulator.console.tail(1 << 16)):
        return f"the kernel panicked while booting ({panic}): trace how with --boot"
    if emulator.status:
        return f"{guest.qemu.path} ended with status {emulator.status}: see its message"
    return "the guest shut down before it had booted: trace how with --boot"


def _forget_the_oldest(folder: Path) -> None:
    with suppress(OSError):
        by_use = sorted(folder.glob("[!.]*"), key=lambda each: -each.stat().st_mtime)
        for old in by_use[KEPT_SNAPSHOTS:]:
            old.unlink()
            old.with_name(f".{old.name}-lock").unlink()
