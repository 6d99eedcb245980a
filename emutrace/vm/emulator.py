"""The system emulator of `emutrace vm`. All its files are nameless, and it dies when we do."""

import ctypes
import hashlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from typing import IO

from emutrace.base.errors import EmutraceError, MachineFailed
from emutrace.base.text import from_guest, signal_name
from emutrace.capture.child import ENDING
from emutrace.provision.qemu.search import Qemu
from emutrace.vm.confinement import forbid_io_uring
from emutrace.vm.monitor import monitor_options

PR_SET_PDEATHSIG = 1
LAST_LINES = 25
_prctl = ctypes.CDLL(None).prctl


class Stream:
    """What QEMU writes. A pipe that filled up would change what the guest does."""

    def __init__(self, resources: ExitStack) -> None:
        self.file = scratch_file(resources)
        self.taken = 0
        self.most = sys.maxsize  # Any later bytes don't count.

    @property
    def size(self) -> int:
        return min(os.fstat(self.file.fileno()).st_size, self.most)

    @property
    def has_more(self) -> bool:
        return self.size > self.taken

    @property
    def is_out_of_room(self) -> bool:
        disk = os.fstatvfs(self.file.fileno())
        return disk.f_blocks > 0 and not (disk.f_bavail if os.geteuid() else disk.f_bfree)

    def take(self, most: int) -> bytes:
        """Give some of what has come since the last time."""
        new = os.pread(self.file.fileno(), min(most, self.most - self.taken), self.taken)
        self.taken += len(new)
        return new

    def digest(self, size: int = sys.maxsize) -> str:
        """Of its first bytes."""
        digest, at, size = hashlib.blake2b(digest_size=8), 0, min(size, self.most)
        while piece := os.pread(self.file.fileno(), min(1 << 20, size - at), at):
            digest.update(piece)
            at += len(piece)
        return digest.hexdigest()

    def tail(self, size: int) -> str:
        start = max(0, self.size - size)
        return from_guest(os.pread(self.file.fileno(), size, start)).replace("\r\n", "\n")


class Emulator:
    def __init__(self, qemu: Qemu, resources: ExitStack) -> None:
        self._qemu, self._resources = qemu, resources
        self.console, self.out, self.errors, self._said = (Stream(resources) for _ in range(4))
        self.qmp, self._far_qmp = map(resources.enter_context, socket.socketpair())
        self.status: int | None = None  # Negative after a signal.
        self.interrupted_by: int | None = None  # A signal that asked us to stop.
        self._ran_out_of_room = False

    def command(self, options: Sequence[str]) -> tuple[str, ...]:
        streams = {"console": self.console, "out": self.out, "errors": self.errors}
        files = (f"file,id={name},path={path_to(each.file)}" for name, each in streams.items())
        return (
            *(*self._qemu.command, *self._qemu.options, *options, "-S"),
            *(word for file in files for word in ("-chardev", file)),
            *monitor_options(self._far_qmp.fileno()),
        )

    def start(
        self, options: Sequence[str], descriptors: Sequence[int] = (), is_confined: bool = False
    ) -> None:
        """It waits for QMP's `cont`. Signals that would end us go to `interrupted_by` instead."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING)
        self._signals = self._resources.enter_context(ExitStack())
        self._signals.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)

        def prepare() -> None:
            _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            if is_confined:
                forbid_io_uring()

        try:
            self._process = subprocess.Popen(
                self.command(options),
                stdin=subprocess.DEVNULL,
                stdout=self._said.file,
                stderr=self._said.file,
                env={**os.environ, **self._qemu.environment},
                pass_fds=(self._far_qmp.fileno(), *descriptors),
                start_new_session=True,
                preexec_fn=prepare,
            )
        except OSError as error:
            raise EmutraceError(
                f"cannot start {self._qemu.path} ({error.strerror}): run `emutrace doctor`"
            ) from None
        self._far_qmp.close()
        self._resources.callback(self._process.wait)
        self._resources.callback(self._process.kill)

    def poll(self) -> None:
        while info := signal.sigtimedwait(ENDING, 0):
            if signal.getsignal(info.si_signo) != signal.SIG_IGN:  # As under nohup.
                self.interrupted_by = info.si_signo
        if self.out.is_out_of_room:  # QEMU would hold the guest's next write for ever.
            self._ran_out_of_room = True
            self.kill()
        self.status = self._process.poll()
        if self.status is not None:
            self._signals.close()

    def kill(self) -> None:
        self._process.kill()

    @property
    def death(self) -> str:
        if self._ran_out_of_room:
            return (
                f"{tempfile.gettempdir()} has no room for the guest's output: free some space, "
                "or set TMPDIR to another folder"
            )
        status = self.status or 0
        how = f"was killed by {signal_name(-status)}" if status < 0 else f"failed ({status})"
        return f"{self._qemu.path} {how}: see its last lines, or try another with --qemu"

    def failure(self, message: str) -> MachineFailed:
        lines = (self.console.tail(1 << 14) + "\n" + self._said.tail(1 << 12)).splitlines()
        return MachineFailed(message, tuple(filter(str.strip, lines))[-LAST_LINES:])


def scratch_file(resources: ExitStack) -> IO[bytes]:
    return resources.enter_context(tempfile.TemporaryFile())


def path_to(file: IO[bytes]) -> str:
    """Give a name by which our children can open a file that has none."""
    return f"/proc/{os.getpid()}/fd/{file.fileno()}"
