"""Ends a machine's QEMU when its time has come."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from emutrace.capture.child import Child
from emutrace.capture.drain import Drain
from emutrace.capture.supervisor import Supervisor
from emutrace.vm.emulator import Emulator
from emutrace.vm.monitor import Monitor

QUIT_SECONDS = 20.0  # For a QEMU that makes no progress after it was told to quit.


class MachineSupervisor(Supervisor):
    def __init__(
        self, process: Child | Emulator, monitor: Monitor, drain: Drain, timeout: float | None
    ) -> None:
        super().__init__(drain, timeout)
        self._process, self._monitor = process, monitor
        self._count: Future[Any] | None = None
        self._progressed = time.monotonic()
        self.is_over: Callable[[], bool] = lambda: False

    @property
    def icount(self) -> int | None:
        """QEMU's own count, if it was we who ended it."""
        count = self._count
        is_known = count and count.done() and not count.cancelled() and not count.exception()
        return (count.result()["icount"] or None) if count and is_known else None

    @property
    def has_quit(self) -> bool:
        return self._count is not None

    def has_gone(self) -> bool:
        self._process.poll()
        return self._process.status is not None

    def tend(self, words: int, is_late: bool) -> None:
        if words or not self.has_quit:
            self._progressed = time.monotonic()
        elif time.monotonic() - self._progressed > QUIT_SECONDS:
            self._process.kill()
        if not self.has_quit and (is_late or self.is_over()):
            self.timed_out = not self.is_over()
            self._monitor.ask("stop")
            self._count = self._monitor.ask("query-replay")
            self._count.add_done_callback(lambda _: self._monitor.ask("quit"))
