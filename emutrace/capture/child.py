"""The QEMU process. It shares our terminal and descriptors, and gets the signals meant for us."""

import os
import signal
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from ctypes import Array, c_char_p, c_int
from pathlib import Path
from signal import Signals

from emutrace.base import c
from emutrace.base.errors import EmutraceError
from emutrace.capture.command import Command

ENDING = {Signals.SIGHUP, Signals.SIGINT, Signals.SIGQUIT, Signals.SIGTERM}
FROM_TERMINAL = {Signals.SIGHUP, Signals.SIGINT, Signals.SIGQUIT, Signals.SIGWINCH}
RELAYED = {
    *ENDING,
    *FROM_TERMINAL,
    *(Signals.SIGUSR1, Signals.SIGUSR2, Signals.SIGALRM, Signals.SIGABRT, Signals.SIGPWR),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
PYTHON_IGNORES = (Signals.SIGPIPE, Signals.SIGXFSZ)
SENT_BY_KERNEL = 0x80


class Child:
    def __init__(self, command: Command, ignored: Iterable[int] = ()) -> None:
        """Of the signals that Python ignores, only those in `ignored` stay so."""
        if any("\0" in word for word in (*command.argv, *command.environment)):
            raise EmutraceError("an argument or a variable holds a NUL byte: take it out")
        self.status: int | None = None  # Negative after a signal.
        self.was_abandoned = False  # The user asked us to stop after it had ended.
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, RELAYED)
        try:
            self.pid = _spawn(command, self._mask, ignored)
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

    def __exit__(self, error: type | None, *_: object) -> None:
        was_abandoned = self.was_abandoned
        self.poll()
        if self.status is None:
            self.kill()
            os.waitpid(self.pid, 0)
        if self._ignored_children:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        # A signal that came after the last process had ended, unless it is the one that ended it.
        is_late, self.was_abandoned = self.was_abandoned and not was_abandoned, was_abandoned
        if is_late and not error and not self._was_interrupted:
            raise KeyboardInterrupt

    @property
    def _was_interrupted(self) -> bool:
        return -(self.status or 0) in ENDING

    @property
    def ending(self) -> tuple[int, int | None]:
        """Its exit status as a shell gives it, and the signal that killed it."""
        assert self.status is not None
        return (128 - self.status, -self.status) if self.status < 0 else (self.status, None)

    def raise_if_interrupted(self) -> None:
        """For a QEMU that ended before its guest began."""
        if self._was_interrupted:
            raise KeyboardInterrupt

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


def _spawn(command: Command, blocked: Iterable[int], ignored: Iterable[int]) -> int:
    pid = c.spawn(
        c_strings(command.argv),
        c_strings(command.environment),
        _bits(blocked),
        _bits(PYTHON_IGNORES) & ~_bits(ignored),
        (c_int * len(command.namespaces))(*command.namespaces),
        len(command.namespaces),
        os.fsencode(command.folder),
    )
    if pid < 0:
        raise OSError(-pid, os.strerror(-pid))
    return pid


def _bits(signals: Iterable[int]) -> int:
    return sum(1 << number - 1 for number in signals)


def c_strings(words: Sequence[str]) -> "Array[c_char_p]":
    return (c_char_p * (len(words) + 1))(*map(os.fsencode, words))


def inherited_pipes() -> list[int]:
    """List the pipes and sockets that a child would inherit. Our messages need stderr."""
    found = []
    for number in {int(each.name) for each in Path("/proc/self/fd").iterdir()} - {2}:
        with suppress(OSError):
            mode = os.fstat(number).st_mode
            if os.get_inheritable(number) and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
                found.append(number)
    return found


def give_up(descriptors: Iterable[int]) -> None:
    """The other end then sees at once when the guest closes its copy. The numbers stay taken."""
    with Path(os.devnull).open("r+b") as nothing:
        for number in descriptors:
            try:
                os.dup2(nothing.fileno(), number)
            except OSError:  # It lies above the present limit, where nothing can take it.
                os.close(number)
