"""When a run reached an address, or touched one. The recording knows, so no guest has to run."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from emutrace.base.c import MAX_BLOCK_INSTRUCTIONS
from emutrace.engine.engine import Rows, Window
from emutrace.engine.observers.accesses import Accesses
from emutrace.engine.observers.block_log import BlockLog
from emutrace.engine.playback import Playback
from emutrace.format.events import AccessFilter
from emutrace.format.reader import RecordingReader
from emutrace.replay.gdb.target import Watchpoint

NEARBY = 1 << 16  # Instructions whose addresses are looked up at once.
KEPT_SEARCHES = 64

Times = NDArray[np.int64]
Point = int | Watchpoint  # A number is the address of a breakpoint.


class Hits:
    """For a run whose threads have one clock."""

    def __init__(
        self, reader: RecordingReader, end: int, with_accesses: Callable[[Window], RecordingReader]
    ) -> None:
        self._reader, self._with_accesses = reader, with_accesses
        self._addresses, self._firsts = reader.code.instruction_addresses()
        # A checkpoint's last block may yet be cut, so each stretch starts a little after one.
        starts = (each.time + MAX_BLOCK_INSTRUCTIONS + 1 for each in reader.divide(1 << 62)[1:])
        self._edges = sorted({0, *(each for each in starts if each < end), end})
        self._times = lru_cache(KEPT_SEARCHES)(self._search)
        self._nearby = lru_cache(4)(self._visits_near)

    def address_at(self, time: int) -> int:
        visits = self._nearby(time // NEARBY)
        visit = visits[np.searchsorted(visits["time"], np.uint64(time), "right") - 1]
        return int(self._addresses[self._firsts[visit["id"]] + time - int(visit["time"])])

    def between(
        self, points: Collection[Point], start: int, end: int, is_forward: bool
    ) -> Iterator[list[tuple[Point, Times]]]:
        """Give each point's times from `start` up to `end`, a stretch of the run at a time."""
        edges = self._edges
        stretches = range(
            bisect_right(edges, start) - 1, min(bisect_right(edges, end - 1), len(edges) - 1)
        )
        for stretch in stretches[:: 1 if is_forward else -1] if points and start < end else ():
            found = ((each, self._times(each, stretch)) for each in points)
            yield [
                (each, times[slice(*np.searchsorted(times, (start, end)))]) for each, times in found
            ]

    def _search(self, point: Point, stretch: int) -> Times:
        window = Window(self._edges[stretch], self._edges[stretch + 1])
        found = (
            self._touched(point, window)
            if isinstance(point, Watchpoint)
            else self._reached(point, window)
        )
        return found[(window.start <= found) & (found < window.end)]

    def _reached(self, address: int, window: Window) -> Times:
        found = np.flatnonzero(self._addresses == np.uint64(address))
        if not len(found):
            return found
        blocks = np.searchsorted(self._firsts, found, "right") - 1
        places = np.full(len(self._firsts), -1)
        places[blocks] = found - self._firsts[blocks]
        visits = self._visits(window, places >= 0)
        steps = places[visits["id"]]
        return np.asarray((visits["time"].astype(np.int64) + steps)[steps < visits["executed"]])

    def _touched(self, point: Watchpoint, window: Window) -> Times:
        playback = Playback(self._with_accesses(window), window)
        span = range(point.address, min(point.address + point.size, 2**64 - 1))
        playback.access_filter = AccessFilter([span], stores_only=point.kind == "watch")
        rows = playback.observe(Accesses).take_rows()
        if point.kind == "rwatch":
            rows = rows[rows["is_store"] == 0]
        return np.unique(rows["time"].astype(np.int64))

    def _visits_near(self, number: int) -> Rows:
        return self._visits(Window(number * NEARBY, (number + 1) * NEARBY), None)

    def _visits(self, window: Window, wanted: Rows | None) -> Rows:
        playback = Playback(self._reader, window)
        log = BlockLog(playback.engine, window.start, wanted)
        for _ in playback.batches():
            if playback.engine.totals().time > window.end + 2 * MAX_BLOCK_INSTRUCTIONS:
                break
        return log.take_rows()
