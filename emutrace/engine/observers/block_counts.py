"""How often each instruction ran within a window. One that faulted counts."""

import numpy as np
from numpy.typing import NDArray

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer


class BlockCounts(Observer["c.BlockCounts"]):
    needs_all_code = True

    def __init__(self, engine: Engine) -> None:
        self._lengths = engine.code.blocks()["instructions"].astype(np.int64)
        self._firsts = np.cumsum(self._lengths) - self._lengths
        self._runs = np.zeros(len(self._lengths), np.int64)
        self._changes = np.zeros(self._lengths.sum() + 1, np.int64)
        super().__init__(engine, c.observe_block_counts, c.BlockCounts(self._runs.ctypes.data))

    def collect(self) -> None:
        """Between batches, keeps the blocks that ran in part from piling up."""
        if len(parts := self.state.partial_runs.take()):
            firsts = self._firsts[parts["id"]]
            np.add.at(self._changes, firsts + parts["first"], parts["runs"])
            np.subtract.at(self._changes, firsts + parts["end"], parts["runs"])

    def counts(self) -> NDArray[np.int64]:
        """Give them in the order of `Code.instruction_addresses`, once the engine has finished."""
        self.collect()
        return np.asarray(np.repeat(self._runs, self._lengths) + np.cumsum(self._changes)[:-1])
