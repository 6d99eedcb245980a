"""Exact counts for each source line and each instruction of a function."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.disassembly import Disassembled, Disassembler
from emutrace.analysis.function_names import find_functions
from emutrace.analysis.instruction_counts import instruction_counts
from emutrace.replay.playback import Progress
from emutrace.store.reader import RecordingReader


@dataclass(frozen=True)
class LineCost:
    file: str
    line: int
    count: int  # How often its busiest instruction ran.
    instructions: int  # All of its instructions' counts, added up.


class AnnotatedFunction:
    """The part of one function that ran."""

    def __init__(self, reader: RecordingReader, decoder: Disassembler, rows: NDArray[Any]) -> None:
        self._reader, self._decoder, self._rows = reader, decoder, rows
        function = int(rows["function"][0])
        self.name: str = reader.code.function_name(function)
        self.module: str = reader.code.module_name(function)
        self.instructions: int = int(rows["count"].sum())

    def __repr__(self) -> str:
        return f"<AnnotatedFunction {self.name!r}, {self.instructions} instructions>"

    @cached_property
    def lines(self) -> list[LineCost]:
        """Inlined code counts where it was written. Empty without debug information."""
        counts: dict[tuple[str, int], list[int]] = {}
        for module, address, count in self._rows[["module", "address", "count"]].tolist():
            table = self._reader.sources.get(module)
            if table and (chain := table.at(address)):
                counts.setdefault(chain[-1][1:], []).append(count)
        return [LineCost(*place, max(own), sum(own)) for place, own in sorted(counts.items())]

    @cached_property
    def assembly(self) -> list[tuple[Disassembled, int]]:
        """Each instruction, by address, and how often it ran."""
        rows = self._rows[["block", "index", "count"]].tolist()
        return [(self._decoder.block(block)[index], count) for block, index, count in rows]


def annotate(
    reader: RecordingReader, function: str | None, progress: Progress | None
) -> Iterator[AnnotatedFunction]:
    """Give all functions, or those of one name, by falling cost."""
    wanted = None if function is None else find_functions(reader, function)
    rows = instruction_counts(reader, progress=progress).by_address()
    rows = rows if wanted is None else rows[np.isin(rows["function"], wanted)]
    rows = rows[np.argsort(rows["function"], kind="stable")]
    groups = np.split(rows, np.flatnonzero(np.diff(rows["function"])) + 1) if len(rows) else []
    decoder = Disassembler(reader)
    for group in sorted(groups, key=lambda each: -int(each["count"].sum())):
        yield AnnotatedFunction(reader, decoder, group)
