"""Which source lines and functions ran, and how often."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.lines.disassembly import Disassembler
from emutrace.analysis.lines.instruction_counts import by_function, instruction_counts
from emutrace.analysis.lines.line_counts import LineCounter
from emutrace.analysis.names.resymbolize import images_in
from emutrace.analysis.names.same_build import is_that_build
from emutrace.base.c import APART_REGIONS
from emutrace.base.errors import EmutraceError
from emutrace.engine.engine import Window
from emutrace.engine.playback import Playback, Progress
from emutrace.format.reader import RecordingReader
from emutrace.format.sources import Chain, Line, SourceTable


@dataclass
class FileCoverage:
    lines: Counter[int] = field(default_factory=Counter)
    first_lines: dict[str, int] = field(default_factory=dict)  # By function.
    ran: set[str] = field(default_factory=set)  # The functions of which any code did.
    calls: Counter[str] = field(default_factory=Counter)
    is_estimated: bool = False  # Some of its code was optimized, or may have been.
    is_partial: bool = False  # More of it may have run than was seen, so only what ran is listed.

    def hits(self, function: str) -> int:
        """One may have run since before the window, or after a jump into it."""
        return self.calls[function] or int(function in self.ran)


@dataclass
class Coverage:
    has_sources: bool  # Some are on this machine, and only those are listed.
    files: dict[str, FileCoverage] = field(default_factory=lambda: defaultdict(FileCoverage))
    partly_known: list[str] = field(default_factory=list)  # Modules with only the lines that ran.

    def add_code(self, chains: Iterable[Chain], has_run: bool) -> None:
        for function, file, line in {each for chain in chains for each in chain}:
            if file and line:
                known = self.files[file]
                known.lines[line] += 0
                if function:
                    known.first_lines[function] = min(line, known.first_lines.get(function, line))
                    known.ran.update([function] * has_run)

    def add_counts(self, counter: LineCounter, rows: NDArray[np.void]) -> None:
        for lines, inlined_calls in map(counter.count, by_function(rows)):
            for (file, line), count in lines.items():
                if file and line:
                    self.files[file].lines[line] += count
                    self.files[file].is_estimated |= counter.is_estimated((file, line))
            for (file, function), count in inlined_calls.items():
                if file in self.files:
                    self.files[file].calls[function] += count


def coverage(
    reader: RecordingReader,
    window: Window,
    is_whole_run: bool,
    symbols: Sequence[Path],
    progress: Progress | None,
) -> Coverage:
    """The lines that never ran come from the modules' files, or from those in `symbols`."""
    if not reader.sources:
        raise EmutraceError(
            f"{reader.file.path} has no source lines: build the program with -g, or give --symbols"
        )
    playback = Playback(reader, window._replace(clips_counts=True))
    rows = instruction_counts(playback, progress).by_address()
    at_hand = {n for n, table in reader.sources.items() if any(map(_exists, _own_files(table)))}
    found, decoder = Coverage(has_sources=bool(at_hand)), Disassembler(reader)
    for number in sorted(at_hand or reader.sources):
        table, ran = reader.sources[number], rows[rows["module"] == number]
        chains = set(map(table.at, ran["address"].tolist()))
        found.add_code(chains, has_run=True)
        found.add_counts(LineCounter(table, decoder), ran)
        if is_whole_run and _is_seen_from_its_start(reader, number):
            everything = _all_positions(reader, number, symbols)
            found.add_code(everything, has_run=False)
            found.partly_known += [reader.code.modules[number].name] * (not everything)
        else:
            for file in {each.file for chain in chains for each in chain} & found.files.keys():
                found.files[file].is_partial = True
    _add_calls(found, reader, playback.engine.functions()["calls"].tolist())
    if at_hand:
        found.files = {name: each for name, each in found.files.items() if _exists(name)}
    for each in (file for file in found.files.values() if file.is_partial):
        each.lines = +each.lines
        each.first_lines = {n: line for n, line in each.first_lines.items() if n in each.ran}
    return found


def _add_calls(found: Coverage, reader: RecordingReader, calls: Sequence[int]) -> None:
    blocks = reader.code.blocks()
    split = set(blocks["function"][blocks["region"] == blocks["function"] | APART_REGIONS].tolist())
    for function, (number, entry, name) in enumerate(reader.code.functions):
        count = calls[function]
        chain = reader.sources[number].at(entry) if count and number in reader.sources else ()
        if name and chain and chain[0].file in found.files:
            known = found.files[chain[0].file].calls
            # Where only its first lines were inlined, those call the rest.
            known[name] = max(known[name], count) if function in split else known[name] + count


def _is_seen_from_its_start(reader: RecordingReader, module: int) -> bool:
    """`vm` starts a program on a kernel that has been running."""
    machine = reader.process_table.machine
    if machine is None or not machine.release:
        return True
    if any(each.name == "start_kernel" for each in reader.code.functions):
        return True
    return machine.program is not None and reader.code.modules[module].space == "user"


def _own_files(table: SourceTable) -> Iterator[str]:
    """Not those that were only inlined, such as the system's headers."""
    return (table.strings[each] or "" for each in {flat[1] for flat in table.chains if flat})


def _exists(name: str) -> bool:
    try:
        return Path(name).is_file()
    except OSError:
        return False


def _all_positions(reader: RecordingReader, number: int, symbols: Sequence[Path]) -> list[Chain]:
    module = reader.code.modules[number]
    places = [*symbols, *([Path(module.path)] if module.path and _exists(module.path) else [])]
    for place in places if module.build_id else ():
        with closing(images_in(place, [module.build_id or ""])) as images:
            for image in (each for each in images if is_that_build(reader, number, each)):
                if levels := image.sources(image.position_starts()):
                    return [
                        tuple(Line(e.function, e.file, e.line) for e in each) for each in levels
                    ]
    return []
