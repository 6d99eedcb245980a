"""The blocks in their order, to hold one run against another."""

import ctypes

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer


class RunLog(Observer["c.RunLog"]):
    def __init__(self, engine: Engine, since: int = 0) -> None:
        super().__init__(engine, c.observe_run_log, c.RunLog(since=since))
        self._engine = engine

    @property
    def has_more(self) -> bool:
        """Whether it has instructions that are sure to have run, and were not yet compared."""
        return bool(self.state.id + (not self.state.is_finished) < self.state.ids.count)

    def agrees_with(self, other: "RunLog") -> bool:
        """Compare as far as both go. After a difference, each stands at it."""
        return c.run_logs_agree(self._engine.state, self.state, other._engine.state, other.state)

    def first(self) -> tuple[int, int, int]:
        """Give the time, the block and the place in it of the next instruction."""
        block = ctypes.c_uint32.from_address(self.state.ids.items + 4 * self.state.id).value
        return c.run_log_time(self._engine.state, self.state), block, self.state.instruction

    def keep_first(self, blocks: int) -> None:
        c.run_log_keep_first(self.state, blocks)
