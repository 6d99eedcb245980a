"""What the calls at the end of each block cost."""

import numpy as np

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer


class SiteTotals(Observer["c.SiteTotals"]):
    def __init__(self, engine: Engine) -> None:
        self.totals = np.zeros(engine.state.blocks.count, np.int64)
        state = c.SiteTotals(self.totals.ctypes.data, len(self.totals))
        super().__init__(engine, c.observe_site_totals, state)
