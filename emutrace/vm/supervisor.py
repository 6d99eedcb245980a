"""Drains a machine until its QEMU has gone, and ends it when its time has come."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from emutrace.capture.drain import Drain
from emutrace.capture.session import BUSY_WORDS, NAP_MILLISECONDS
from emutrace.vm.monitor import Monitor

QUIT_SECONDS = 20.0  # For a QEMU that makes no progress after it was told to quit.


class Supervised(Protocol):
    status: int | None

    def poll(self) -> None: ...

    def kill(self) -> None: ...


class Supervisor:
    def __init__(self, process: Supervised, monitor: Monitor, drain: Drain) -> None:
        self._process, self._monitor, self._drain = process, monitor, drain
        self._count: Future[Any] | None = None
        self.timed_out = False

    @property
    def icount(self) -> int | None:
        """QEMU's own count, if it was we who ended it."""
        count = self._count
        is_known = count and count.done() and not count.cancelled() and not count.exception()
        return (count.result()["icount"] or None) if count and is_known else None

    @property
    def has_quit(self) -> bool:
        return self._count is not None

    def fly(
        self,
        pump: Callable[[], int],
        is_over: Callable[[], bool],
        timeout: float | None,
        nap: int = NAP_MILLISECONDS,
    ) -> None:
        """`pump` does one round of work, and says how many words of events it found."""
        began = progressed = time.monotonic()
        while True:
            self._process.poll()
            has_gone = self._process.status is not None
            words, now = pump(), time.monotonic()
            if has_gone:
                return
            if words or not self.has_quit:
                progressed = now
            elif now - progressed > QUIT_SECONDS:
                self._process.kill()
            if not self.has_quit:
                self.timed_out = timeout is not None and now - began > timeout and not is_over()
                if self.timed_out or is_over():
                    self._quit()
            if words < BUSY_WORDS:
                self._drain.sleep(nap)

    def _quit(self) -> None:
        self._monitor.ask("stop")
        self._count = self._monitor.ask("query-replay")
        self._count.add_done_callback(lambda _: self._monitor.ask("quit"))
