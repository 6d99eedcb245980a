"""A kernel's scheduling and probes, as rows of struct kernel_event."""

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer


class KernelEvents(Observer["c.KernelEvents"]):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, c.observe_kernel_events, c.KernelEvents())
