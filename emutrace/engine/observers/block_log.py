"""When blocks ran: rows of struct block_visit."""

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows


class BlockLog(Observer["c.BlockLog"]):
    def __init__(self, engine: Engine, since: int = 0, wanted: Rows | None = None) -> None:
        """`wanted` has a bool for each block."""
        self._wanted = wanted
        self.needs_all_code = wanted is not None
        table = 0 if wanted is None else wanted.ctypes.data
        super().__init__(engine, c.observe_block_log, c.BlockLog(wanted=table, since=since))
