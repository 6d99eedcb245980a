"""Counts for each source line and each instruction of a function."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.lines.disassembly import Disassembled, Disassembler
from emutrace.analysis.lines.instruction_counts import by_function, instruction_counts
from emutrace.analysis.names.function_names import find_functions
from emutrace.engine.playback import Playback, Progress
from emutrace.format.reader import RecordingReader

if TYPE_CHECKING:
    from emutrace.analysis.lines.line_counts import LineCounter


@dataclass(frozen=True)
class LineCost:
    file: str
    line: int
    count: int  # How often it ran, as gcov counts.
    instructions: int  # All of its instructions' counts, added up.
    estimated: bool = False  # Its code was optimized, or may have been, so `count` may be off.


class AnnotatedFunction:
    """The part of one function that ran."""

    def __init__(
        self,
        reader: RecordingReader,
        decoder: Disassembler,
        counter_of: Callable[[int], "LineCounter"],
        rows: NDArray[Any],
    ) -> None:
        self._reader, self._decoder, self._rows = reader, decoder, rows
        self._counter_of = counter_of
        function = int(rows["function"][0])
        self.name: str = reader.code.function_name(function)
        self.module: str = reader.code.module_name(function)
        self.instructions: int = int(rows["count"].sum())

    def __repr__(self) -> str:
        return f"<AnnotatedFunction {self.name!r}, {self.instructions} instructions>"

    @cached_property
    def lines(self) -> list[LineCost]:
        """Inlined code counts where it was written. Empty without debug information."""
        module = int(self._rows["module"][0])
        if (table := self._reader.sources.get(module)) is None:
            return []
        instructions, busiest = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
        for address, count in self._rows[["address", "count"]].tolist():
            if chain := table.at(address):
                instructions[place := chain[-1][1:]] += count
                busiest[place] = max(count, busiest[place])
        if self._reader.file.version == 1:  # Such a file keeps the answers that it gave.
            return [LineCost(*n, busiest[n], instructions[n], True) for n in sorted(instructions)]
        counter = self._counter_of(module)
        counts = counter.count(self._rows).lines
        return [
            LineCost(*place, counts[place], instructions[place], counter.is_estimated(place))
            for place in sorted(instructions.keys() | filter(counter.is_marked, +counts))
        ]

    @cached_property
    def assembly(self) -> list[tuple[Disassembled, int]]:
        """Each instruction, by address, and how often it ran."""
        rows = self._rows[["block", "index", "count"]].tolist()
        return [(self._decoder.block(block)[index], count) for block, index, count in rows]


def annotate(
    reader: RecordingReader, function: str | None, progress: Progress | None
) -> Iterator[AnnotatedFunction]:
    """Give all functions, or those of one name, by falling cost."""
    from emutrace.analysis.lines.line_counts import LineCounter  # `run` has no need of it.

    wanted = None if function is None else find_functions(reader, function)
    rows = instruction_counts(Playback(reader), progress).by_address()
    rows = rows if wanted is None else rows[np.isin(rows["function"], wanted)]
    decoder = Disassembler(reader)
    counter_of = cache(lambda module: LineCounter(reader.sources[module], decoder))
    for group in sorted(by_function(rows), key=lambda each: -int(each["count"].sum())):
        yield AnnotatedFunction(reader, decoder, counter_of, group)
