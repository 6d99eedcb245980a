"""Memory accesses, as NumPy batches."""

import numpy as np
from numpy.typing import NDArray

from emutrace.replay.engine import Engine
from emutrace.store.code import Code

ACCESS = np.dtype(
    [("time", "u8"), ("pc", "u8"), ("address", "u8"), ("tid", "u4"), ("size", "u2"), ("store", "?")]
)


class AccessReader:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._addresses, self._firsts = np.empty(0, np.uint64), np.empty(0, np.int64)

    def take(self, engine: Engine) -> NDArray[np.void]:
        rows = engine.take("accesses")
        if len(rows) and rows["block"].max() >= len(self._firsts):  # A live run's code grows.
            self._addresses, self._firsts = self._code.instruction_addresses()
        pc = self._addresses[self._firsts[rows["block"]] + rows["instruction"]]
        rest = (rows[name] for name in ("address", "tid", "size", "is_store"))
        return np.asarray(np.rec.fromarrays([rows["time"], pc, *rest], ACCESS))
