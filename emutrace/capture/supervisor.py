"""The loop that follows a guest, whether a program or a machine, until it has gone."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from emutrace.base.errors import EmutraceError
from emutrace.capture.drain import Drain

NAP_MILLISECONDS = 2
BUSY_WORDS = 1 << 18  # After a round with more, the next follows at once.

Pump = Callable[[], int]  # Does one round of work, and says how much it found, in words of events.


class Supervisor(ABC):
    def __init__(self, drain: Drain, timeout: float | None) -> None:
        self._drain, self._timeout = drain, timeout
        self.timed_out = False

    def run(self, pump: Pump, instead: Pump | None = None, nap: int = NAP_MILLISECONDS) -> None:
        """Pump until the guest has gone, and once more.

        A full disk is no reason to kill a guest of the user's own. If there is a pump to use
        `instead`, an error waits for the guest's end.
        """
        began = time.monotonic()
        try:
            self._follow(pump, began, nap)
        except EmutraceError:
            if instead:
                self._follow(instead, began, nap)
            raise

    def _follow(self, pump: Pump, began: float, nap: int) -> None:
        while not self.has_gone():
            words = pump()
            self.tend(words, self._timeout is not None and time.monotonic() - began > self._timeout)
            if words < BUSY_WORDS:
                self._drain.sleep(nap)
        pump()

    @abstractmethod
    def has_gone(self) -> bool:
        """Pass on any signals, and say whether no more events can come."""

    @abstractmethod
    def tend(self, words: int, is_late: bool) -> None:
        """Called after each round, with what it found. End the guest if it is late."""
