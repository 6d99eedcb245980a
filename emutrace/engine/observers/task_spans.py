"""Which task of a machine ran when: rows of struct task_span, and of struct icount_sample."""

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows


class TaskSpans(Observer["c.TaskSpans"]):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, c.observe_task_spans, c.TaskSpans())

    def take(self) -> tuple[Rows, Rows]:
        return self.state.spans.take(), self.state.samples.take()
