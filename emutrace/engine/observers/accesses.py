"""The loads and stores of a window, as rows of struct memory_access."""

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer


class Accesses(Observer["c.Accesses"]):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, c.observe_accesses, c.Accesses())
