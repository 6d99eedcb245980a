"""Starts a `vm`'s QEMU, and talks to it while there is nothing to drain."""

import re
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

from emutrace.base.errors import MachineFailed
from emutrace.vm.confinement import Confinement
from emutrace.vm.console import lacks_memory, panic_in
from emutrace.vm.emulator import Emulator, path_to
from emutrace.vm.gdb_stub import GdbStub
from emutrace.vm.guest import Guest
from emutrace.vm.monitor import ExecuteError, Monitor

BOOT_SECONDS = 180.0
IMAGE_FACTOR = 5


class StartUp:
    """The machine is paused."""

    poll_seconds = 0.005

    def __init__(
        self,
        guest: Guest,
        options: Sequence[str],
        descriptors: Sequence[int],
        resources: ExitStack,
        patience: float | None = None,
        snapshot: IO[bytes] | None = None,
    ) -> None:
        """A snapshot comes and goes through a pipe, since a confined QEMU opens no file."""
        self._guest, self._resources = guest, resources
        self._patience = patience or BOOT_SECONDS * (IMAGE_FACTOR if guest.image else 1)
        self._deadline = time.monotonic() + self._patience
        self.emulator, self.stub = Emulator(guest.qemu, resources), GdbStub(resources)
        far_ends: list[socket.socket | IO[bytes]] = [self.stub.far_end]
        if confinement := Confinement(resources) if guest.is_confined else None:
            options = confinement.added_to(options)
            far_ends.append(confinement.far_end)
        if snapshot:
            source = self._cat(path_to(snapshot), stdout=subprocess.PIPE).stdout
            assert source
            options, incoming = (*options, "-incoming", "defer"), f"fd:{source.fileno()}"
            far_ends.append(source)
        passed = [*descriptors, *(each.fileno() for each in far_ends)]
        self.emulator.start((*options, *self.stub.options), passed, guest.is_confined)
        for each in far_ends:
            each.close()
        self.monitor = resources.enter_context(Monitor(self.emulator.qmp))
        if confinement:
            self.ask("query-status")  # It has then opened all its files.
            if not confinement.impose():
                self.wait_until(lambda: False)
        if snapshot:
            self.ask("migrate-incoming", uri=incoming)

    def save(self, path: str) -> bool:
        """Write a snapshot, and quit. False if the disk had no room for it."""
        with Path(path).open("wb") as file:
            copier = self._cat(stdin=subprocess.PIPE, stdout=file, stderr=subprocess.DEVNULL)
        assert copier.stdin
        with copier.stdin:
            self.wait_until(self.monitor.pass_descriptor(copier.stdin.fileno()).done)
            self.ask("getfd", fdname="snapshot")
        self.ask("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        self.ask("migrate", uri="fd:snapshot")
        self.wait_until(lambda: self.ask("query-migrate").get("status") in ("completed", "failed"))
        is_whole = self.ask("query-migrate")["status"] == "completed"
        self.quit()
        return is_whole and not copier.wait()

    def _cat(self, *paths: str, **streams: Any) -> "subprocess.Popen[bytes]":
        copier = subprocess.Popen(("cat", *paths), start_new_session=True, **streams)
        self._resources.callback(self._resources.enter_context(copier).kill)
        threading.Thread(target=copier.wait, daemon=True).start()  # Or it stays as a zombie.
        return copier

    def run_to(self, address: int) -> None:
        self._use_stub(lambda: self.stub.set_breakpoint(address))
        self.ask("cont")
        self.wait_until(lambda: "STOP" in self.monitor.events)
        if "SHUTDOWN" in self.monitor.events:
            raise self._why_it_ended()

    def finish_restoring(self) -> None:
        self.wait_until(lambda: self.ask("query-status")["status"] != "inmigrate")

    def restart_timers(self) -> None:
        """For a machine that is being restored."""
        hardware = self._guest.hardware
        first = hardware.machine.timer_register
        if first is not None:
            self.finish_restoring()
            for address in range(first, first + 8 * hardware.cpus, 8):
                self._use_stub(partial(self.stub.rewrite, address, 8))

    def leave_the_stub(self) -> None:
        self.stub.hang_up()

    def ask(self, command: str, **arguments: object) -> Any:
        answer = self.monitor.ask(command, **arguments)
        self.wait_until(answer.done)
        if isinstance(error := answer.exception(), ExecuteError):
            raise self.emulator.failure(f"QEMU refused {command} ({error}): try another --qemu")
        self.wait_until(lambda: not error)  # Else QEMU is on its way out.
        return answer.result()

    def monitor_command(self, line: str, success: str = "") -> None:
        """For what only QEMU's monitor for people can do. Not all its failures are marked."""
        said = self.ask("human-monitor-command", **{"command-line": line})
        if "Error" in said or success not in said:
            raise self.emulator.failure(f"QEMU refused {line} ({said.strip()}): try another --qemu")

    def quit(self) -> None:
        self.monitor.ask("quit")
        self.wait_until(lambda: self.emulator.status is not None)

    def wait_until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            self.emulator.poll()
            if self.emulator.interrupted_by:
                raise KeyboardInterrupt
            if self.emulator.status is not None and not is_done():
                raise self._why_it_ended()
            if time.monotonic() > self._deadline:
                raise self.emulator.failure(
                    f"the guest did not boot in {self._patience:g} s: check the kernel's "
                    "configuration, or see where it is with --boot --timeout 20"
                )
            time.sleep(self.poll_seconds)

    def be_patient(self) -> None:
        """The guest has booted, so what remains only takes time."""
        self._deadline = float("inf")

    def _use_stub(self, action: Callable[[], None]) -> None:
        try:
            action()
        except OSError:
            self.wait_until(lambda: False)

    def _why_it_ended(self) -> MachineFailed:
        emulator = self.emulator
        console = emulator.console.tail(1 << 16)
        if cause := re.search(r"Initramfs unpacking failed: (.*)", console):
            message = (
                f"the kernel could not unpack its initramfs ({cause[1]}): "
                "give --initrd a cpio archive, or the guest more --memory"
            )
        elif lacks_memory(console):
            message = "the guest ran out of memory while it booted: give it more with --memory"
        elif panic := panic_in(console):
            message = f"the kernel panicked while booting ({panic}): trace how with --boot"
        elif "no room for the image" in emulator.console.tail(1 << 12):
            message = "the guest had no room for the image: give it more with --memory"
        elif any(
            re.search("load initrd|initrd is too", e) for e in emulator.failure("").last_lines
        ):
            message = "the guest had no room for its initramfs: give it more with --memory"
        elif emulator.status:
            message = emulator.death
        else:
            message = "the guest shut down before it had booted: trace how with --boot"
        return emulator.failure(message)
