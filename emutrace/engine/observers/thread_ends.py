"""Threads as they end: rows of struct thread_end, and the stacks that those point into."""

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows


class ThreadEnds(Observer["c.ThreadEnds"]):
    def __init__(self, engine: Engine, with_stacks: bool = True) -> None:
        super().__init__(engine, c.observe_thread_ends, c.ThreadEnds(with_stacks))

    def take(self) -> tuple[Rows, Rows]:
        return self.state.rows.take(), self.state.stacks.take()
