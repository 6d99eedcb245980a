"""The blocks in their order, to hold one run against another."""

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows


class BlockLog(Observer["c.BlockLog"]):
    def __init__(self, engine: Engine, since: int = 0, wanted: Rows | None = None) -> None:
        """`wanted` has a bool for each block."""
        self._engine, self._wanted = engine, wanted
        self.needs_all_code = wanted is not None
        table = 0 if wanted is None else wanted.ctypes.data
        super().__init__(engine, c.observe_block_log, c.BlockLog(wanted=table, since=since))

    @property
    def has_more(self) -> bool:
        """Whether it has instructions that are sure to have run, and were not yet compared."""
        return bool(self.state.visits.count > (not self.state.is_finished))

    def agrees_with(self, other: "BlockLog") -> bool:
        """Compare as far as both go. After a difference, each starts with it."""
        return c.block_logs_agree(self._engine.state, self.state, other._engine.state, other.state)

    def first(self) -> tuple[int, int, int]:
        """Give the time, the block and the place in it of the next instruction."""
        visit = c.BlockVisit.from_address(self.state.visits.items)
        return visit.time, visit.block, visit.instruction
