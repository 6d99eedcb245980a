"""A hash of the instructions of each thread that has ended."""

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer


class Fingerprint(Observer["c.Fingerprint"]):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, c.observe_fingerprint, c.Fingerprint())
