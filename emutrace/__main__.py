"""The `emutrace` program. Ctrl-C, SIGTERM and SIGHUP end it with status 130, whenever they come."""

import atexit
import os
import signal
import sys
import threading
from contextlib import suppress

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
INTERRUPTED = 130
DEFERRED = "EMUTRACE_DEFERRED_SIGNALS"  # Those that the launcher blocked while Python started.
RETRY_SECONDS = 0.01
EXIT_SECONDS = 2.0


class Interruption(KeyboardInterrupt):
    """Once a plain KeyboardInterrupt has left an exec(), as when a dataclass is being made, Python
    ends by SIGINT, even if the exception was handled."""


class Signals:
    """Each unwinds the command, which ends our tools and removes our temporary files."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.is_tidy = False
        self._taken = [each for each in ENDING if signal.getsignal(each) != signal.SIG_IGN]

    def take(self) -> None:
        sys.unraisablehook = self._on_unraisable
        atexit.register(self._ignore)
        for number in self._taken:
            signal.signal(number, self._on_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, map(int, os.environ.pop(DEFERRED, "").split()))

    def _on_signal(self, number: int, _: object) -> None:
        if self.is_tidy:
            os._exit(INTERRUPTED)
        self.received = number
        raise Interruption

    def _on_unraisable(self, lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is Interruption:  # A destructor swallowed it, so it must come again.
            again = (threading.main_thread().ident, self.received)
            threading.Timer(RETRY_SECONDS, signal.pthread_kill, again).start()
        elif not self.received:  # An interruption leaves objects half made.
            sys.__unraisablehook__(lost)

    def _ignore(self) -> None:
        """Python is about to drop our handlers. After this flush, nothing can keep it waiting."""
        with suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()
        signal.pthread_sigmask(signal.SIG_BLOCK, self._taken)
        for number in self._taken:
            signal.signal(number, signal.SIG_IGN)


def main() -> None:
    signals = Signals()
    try:
        try:
            signals.take()
            from emutrace import cli

            cli.main()
        finally:
            signals.is_tidy = True
    except BaseException as ending:  # It may have become another error, as in NumPy's import.
        has_returned = isinstance(ending, SystemExit) and not ending.__context__
        if has_returned or not signals.received:  # Ctrl-C is the usual end of some commands.
            raise
        # A pool that was interrupted as it started a thread never tells that one to end.
        deadline = threading.Timer(EXIT_SECONDS, os._exit, (INTERRUPTED,))
        deadline.daemon = True
        deadline.start()
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    main()
