"""The QEMU process. It shares our terminal and descriptors, and gets the signals meant for us."""

import os
import signal
from contextlib import suppress
from types import TracebackType

from emutrace.errors import EmutraceError
from emutrace.record.command import Command

ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
RELAYED = {*ENDING, signal.SIGUSR1, signal.SIGUSR2}
SENT_BY_KERNEL = 0x80  # As for Ctrl-C, which the terminal has sent to the guest too.


class Child:
    def __init__(self, command: Command) -> None:
        self.status: int | None = None  # Negative after a signal.
        self.was_abandoned = False  # The user asked us to stop after it had ended.
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, RELAYED)
        try:
            self.pid = os.posix_spawn(
                command.argv[0],
                command.argv,
                dict(variable.partition("=")[::2] for variable in command.environment),
                setsigmask=self._mask,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these.
            )
        except OSError as error:
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
            raise EmutraceError(
                f"cannot start {command.argv[0]} ({error.strerror}): run `emutrace doctor`"
            ) from None

    def __enter__(self) -> "Child":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.poll()
        if self.status is None:
            self.kill()
            os.waitpid(self.pid, 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def kill(self, number: int = signal.SIGKILL) -> None:
        if self.status is None:
            with suppress(PermissionError):  # It has become a set-user-id program.
                os.kill(self.pid, number)

    def poll(self) -> None:
        """Pass on signals, and see whether it has ended."""
        while info := signal.sigtimedwait(RELAYED, 0):
            if self.status is not None:
                self.was_abandoned |= info.si_signo in ENDING
            elif info.si_code != SENT_BY_KERNEL and info.si_pid != self.pid:
                self.kill(info.si_signo)
        if self.status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.status = os.waitstatus_to_exitcode(status)
