"""What every format is given."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from emutrace.analysis.memory.counters import MemoryCounter
from emutrace.base.output import Output
from emutrace.base.text import printable
from emutrace.engine.engine import Window
from emutrace.engine.playback import Progress
from emutrace.export.timeline import Clock, Exported, TimelineWriter, export_timeline
from emutrace.format.reader import RecordingReader

PIECES_PER_WRITE = 4096


class Job(NamedTuple):
    reader: RecordingReader
    output: Output
    window: Window
    limit: int | None  # On the slices or the stacks.
    clock: Clock
    symbols: Sequence[Path]
    progress: Progress | None
    counters: Iterable[MemoryCounter] = ()  # Worked out only when they are read.
    is_whole_run: Callable[[], bool] = lambda: False  # With nothing before, between or after.

    @property
    def title(self) -> str:
        return printable(" ".join(self.reader.head["command"]))

    def play(self, writer: TimelineWriter) -> Exported:
        return export_timeline(
            self.reader, writer, self.window, self.limit, self.clock, self.progress
        )

    def write_text(self, pieces: Iterable[str]) -> None:
        waiting = iter(pieces)
        while some := list(islice(waiting, PIECES_PER_WRITE)):
            self.output.write("".join(some).encode())
