"""Which thread holds which lock, and which waits for one: rows of struct lock_use."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows


class Sites(NamedTuple):
    """The arrays of struct site_table."""

    sites: Rows
    blocks: Rows

    def table(self) -> "c.SiteTable":
        return c.SiteTable(self.sites.ctypes.data, self.blocks.ctypes.data)


class Locks(Observer["c.Locks"]):
    needs_all_code = True

    def __init__(self, engine: Engine, sites: Sites, calls: NDArray[np.uint8]) -> None:
        """`calls` has each function's c.LockFlag."""
        self.sites, self._calls = sites, calls
        super().__init__(engine, c.observe_locks, c.Locks(sites.table(), calls.ctypes.data))
