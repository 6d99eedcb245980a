"""What every format is given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from emutrace.export.timeline import Clock, Exported, TimelineWriter, export_timeline
from emutrace.files import Output
from emutrace.replay.engine import Options
from emutrace.replay.playback import Progress
from emutrace.store.reader import RecordingReader
from emutrace.text import printable

PIECES_PER_WRITE = 4096


@dataclass(frozen=True)
class Job:
    reader: RecordingReader
    output: Output
    window: Options
    limit: int | None  # On the slices or the stacks.
    clock: Clock
    symbols: Sequence[Path]
    progress: Progress | None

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
