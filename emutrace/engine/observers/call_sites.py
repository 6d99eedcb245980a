"""Calls by their sites, as rows of struct call_site."""

import numpy as np

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows


class CallSites(Observer["c.CallSites"]):
    needs_all_code = True

    def __init__(self, engine: Engine, callees: list[int] | None = None) -> None:
        super().__init__(engine, c.observe_call_sites, c.CallSites())
        if callees is not None:
            self._is_wanted = np.isin(np.arange(len(engine.code.functions)), callees)
            self.state.is_wanted = self._is_wanted.ctypes.data

    def sites(self) -> Rows:
        rows = self.state.rows.peek()
        return rows[np.flatnonzero(rows["calls"] | rows["total"])]
