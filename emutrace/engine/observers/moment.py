"""Each thread's stack at the window's start: rows of struct seen_stack, and their frames."""

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows


class Moment(Observer["c.Moment"]):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, c.observe_moment, c.Moment())

    def take(self) -> tuple[Rows, Rows]:
        return self.state.stacks.take(), self.state.frames.take()
