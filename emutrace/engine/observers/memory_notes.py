"""Mappings, forks and the traffic of memory, as rows of struct memory_note."""

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer


class MemoryNotes(Observer["c.MemoryNotes"]):
    def __init__(self, engine: Engine, with_placements: bool) -> None:
        super().__init__(engine, c.observe_memory_notes, c.MemoryNotes(with_placements))
