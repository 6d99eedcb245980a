"""The QEMU process. It shares our terminal and descriptors, and gets the signals meant for us."""

import os
import signal
from collections.abc import Iterable, Sequence
from contextlib import suppress
from signal import Signals
from types import TracebackType

from emutrace.errors import EmutraceError
from emutrace.record.command import Command

ENDING = {Signals.SIGHUP, Signals.SIGINT, Signals.SIGQUIT, Signals.SIGTERM}
FROM_TERMINAL = {Signals.SIGHUP, Signals.SIGINT, Signals.SIGQUIT, Signals.SIGWINCH}
RELAYED = {
    *ENDING,
    *FROM_TERMINAL,
    *(Signals.SIGUSR1, Signals.SIGUSR2, Signals.SIGALRM, Signals.SIGABRT, Signals.SIGPWR),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
SENT_BY_KERNEL = 0x80


class Child:
    def __init__(self, command: Command) -> None:
        self.status: int | None = None  # Negative after a signal.
        self.was_abandoned = False  # The user asked us to stop after it had ended.
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, RELAYED)
        try:
            self.pid = (command.spawn or _spawn)(command.argv, command.environment, self._mask)
        except OSError as error:
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
            raise EmutraceError(
                f"cannot start {command.argv[0]} ({error.strerror}): run `emutrace doctor`"
            ) from None
        # The guest has inherited this; for us, it would make the kernel discard the exit status.
        self._ignored_children = signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
        if self._ignored_children:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def __enter__(self) -> "Child":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.poll()
        if self.status is None:
            self.kill()
            os.waitpid(self.pid, 0)
        if self._ignored_children:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    @property
    def ending(self) -> tuple[int, int | None]:
        """Its exit status as a shell gives it, and the signal that killed it."""
        assert self.status is not None
        return (128 - self.status, -self.status) if self.status < 0 else (self.status, None)

    def kill(self, number: int = signal.SIGKILL) -> None:
        if self.status is None:
            with suppress(PermissionError):  # It has become a set-user-id program.
                os.kill(self.pid, number)

    def poll(self) -> None:
        """Pass on signals, and see whether it has ended."""
        while info := signal.sigtimedwait(RELAYED, 0):
            if self.status is not None:
                is_ignored = signal.getsignal(info.si_signo) == signal.SIG_IGN  # As under nohup.
                self.was_abandoned |= info.si_signo in ENDING and not is_ignored
            elif not self._has_it_too(info):
                self.kill(info.si_signo)
        if self.status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.status = os.waitstatus_to_exitcode(status)

    def _has_it_too(self, info: signal.struct_siginfo) -> bool:
        """A terminal signals the whole job, but tells only a session's leader of a hang-up."""
        if info.si_code != SENT_BY_KERNEL:
            return info.si_pid == self.pid
        if info.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid():
            return False
        return info.si_signo in FROM_TERMINAL


def _spawn(argv: Sequence[str], environment: Sequence[str], blocked: Iterable[int]) -> int:
    return os.posix_spawn(
        argv[0],
        list(argv),
        dict(variable.partition("=")[::2] for variable in environment),
        setsigmask=blocked,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these.
    )
