"""Rows of struct memory_step, a struct seen_stack for each write, and those stacks' frames."""

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows


class MemorySteps(Observer["c.MemorySteps"]):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, c.observe_memory_steps, c.MemorySteps())

    def take(self) -> tuple[Rows, Rows, Rows]:
        return self.state.rows.take(), self.state.stacks.take(), self.state.frames.take()
