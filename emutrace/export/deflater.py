"""Compresses on other cores, while the caller makes the next pieces."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from isal import isal_zlib  # On packets it is several times as fast as zlib, and no larger.

THREADS, MOST_WAITING = 2, 16


class Deflater:
    def __init__(self, deliver: Callable[[bytes], None]) -> None:
        """`deliver` gets each piece in turn, on the caller's thread."""
        self._deliver = deliver
        self._pool = ThreadPoolExecutor(THREADS)  # Its threads end when it is dropped.
        self._waiting = deque[Future[bytes]]()

    def add(self, pieces: Iterable[bytearray | memoryview]) -> None:
        """They must not change afterwards."""
        for piece in pieces:
            self._waiting.append(self._pool.submit(isal_zlib.compress, piece, 1))
            if len(self._waiting) > MOST_WAITING:
                self._deliver(self._waiting.popleft().result())

    def finish(self) -> None:
        while self._waiting:
            self._deliver(self._waiting.popleft().result())
        self._pool.shutdown()
