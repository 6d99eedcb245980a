"""Which source lines and functions ran, and how often."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from emutrace.analysis.instruction_counts import count_during
from emutrace.analysis.later_symbols import images_in
from emutrace.errors import EmutraceError
from emutrace.replay.engine import Options
from emutrace.replay.playback import Playback, Progress
from emutrace.store.code import Module
from emutrace.store.reader import RecordingReader
from emutrace.store.sources import Chain, Line, SourceTable


@dataclass
class FileCoverage:
    lines: Counter[int] = field(default_factory=Counter)
    first_lines: dict[str, int] = field(default_factory=dict)  # By function.
    ran: set[str] = field(default_factory=set)  # The functions of which any code did.
    calls: Counter[str] = field(default_factory=Counter)

    def hits(self, function: str) -> int:
        """One may have run only inlined, or since before the window, or after a jump into it."""
        return self.calls[function] or int(function in self.ran)


@dataclass
class Coverage:
    has_sources: bool  # Some are on this machine, and only those are listed.
    files: dict[str, FileCoverage] = field(default_factory=lambda: defaultdict(FileCoverage))
    partly_known: list[str] = field(default_factory=list)  # Modules with only the lines that ran.

    def add(self, chains: Iterable[tuple[Chain, int]]) -> None:
        """Take one module's positions by address, each with an instruction's count.

        A line ran as often as its busiest instruction, added up over its inlined copies.
        """
        busiest: dict[Chain, int] = {}
        for chain, count in chains:
            for depth in range(1, len(chain) + 1):
                busiest[chain[:depth]] = max(count, busiest.get(chain[:depth], 0))
        for (*_, (function, file, line)), count in busiest.items():
            if file and line:
                self.files[file].lines[line] += count
                if function and count:
                    self.files[file].ran.add(function)
                if function:
                    known = self.files[file].first_lines
                    known[function] = min(line, known.get(function, line))


def coverage(
    reader: RecordingReader, window: Options, symbols: Sequence[Path], progress: Progress | None
) -> Coverage:
    """The lines that never ran come from the modules' files, or from those in `symbols`."""
    if not reader.sources:
        raise EmutraceError(
            f"{reader.file.path} has no source lines: build the program with -g, or give --symbols"
        )
    playback = Playback(reader, window._replace(block_counts=True, clips_counts=True))
    rows = count_during(playback, progress).by_address()
    at_hand = {n for n, table in reader.sources.items() if any(map(_exists, _own_files(table)))}
    found = Coverage(has_sources=bool(at_hand))
    for number in sorted(at_hand or reader.sources):
        table, module = reader.sources[number], reader.code.modules[number]
        ran = rows[["address", "count"]][rows["module"] == number].tolist()
        found.add((table.at(address), count) for address, count in ran)
        everything = _all_positions(module, symbols)
        found.add((chain, 0) for chain in everything)
        found.partly_known += [module.name] * (not everything)
    calls = playback.engine.peek("functions")["calls"].tolist()
    for (number, entry, name), count in zip(reader.code.functions, calls, strict=True):
        chain = reader.sources[number].at(entry) if count and number in reader.sources else ()
        if name and chain and chain[0].file in found.files:
            found.files[chain[0].file].calls[name] += count
    if at_hand:
        found.files = {name: each for name, each in found.files.items() if _exists(name)}
    return found


def _own_files(table: SourceTable) -> Iterator[str]:
    """Not those that were only inlined, such as the system's headers."""
    return (table.strings[each] or "" for each in {flat[1] for flat in table.chains if flat})


def _exists(name: str) -> bool:
    try:
        return Path(name).is_file()
    except OSError:
        return False


def _all_positions(module: Module, symbols: Sequence[Path]) -> list[Chain]:
    places = [*symbols, *([Path(module.path)] if module.path and _exists(module.path) else [])]
    for place in places if module.build_id else ():
        with closing(images_in(place, [module.build_id or ""])) as images:
            for image in images:
                if levels := image.sources(image.position_starts()):
                    return [
                        tuple(Line(e.function, e.file, e.line) for e in each) for each in levels
                    ]
    return []
