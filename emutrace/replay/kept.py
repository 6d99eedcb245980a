"""Recordings that replays made for questions. They stay in the cache for the next question."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base import cache, native
from emutrace.base.output import Output
from emutrace.capture.options import OutputOptions
from emutrace.engine.engine import END_OF_TIME, WHOLE_RUN, Window
from emutrace.format.reader import RecordingReader
from emutrace.replay import withheld

if TYPE_CHECKING:  # They are slow to import.
    from emutrace.capture.session import RunResult
    from emutrace.replay.replayer import Replayer

KEPT_RECORDINGS = 12
MARGIN = 1 << 27  # Instructions on each side of what was asked. The next question is likely near.


def key_of(facts: object, variables: withheld.Sizes) -> str:
    ours = [withheld.our_value(*each) for each in variables.items()]
    text = ascii((facts, ours, cache.file_identity(native.PLUGIN)))
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def kept_recording(name: str, make: Callable[[str], "RunResult"]) -> RecordingReader:
    """`make` gets the NAME to write to."""

    def write(output: Output) -> None:
        with (
            tempfile.TemporaryDirectory(prefix=".", dir=output.path.parent) as folder,
            make(f"{folder}/").recording.path.open("rb") as made,
        ):
            shutil.copyfileobj(made, output, 1 << 20)

    return RecordingReader(cache.make_file(_folder() / name, write, KEPT_RECORDINGS))


def with_accesses(replayer: "Replayer", wanted: Window) -> tuple[RecordingReader, Window]:
    """Give the run with its memory accesses, and the window in which it has them."""
    recording = replayer.recording
    key = key_of((recording.reader.head, recording.reader.file.chunks), recording.withheld)
    window = _kept_window(key, wanted) or _widened(wanted, recording)

    def make(name: str) -> "RunResult":
        output = OutputOptions(output=name, export=False, mem=True)
        return replayer.execute(output, window, is_question=True).checked()

    return kept_recording(f"{key}-{window.start}-{window.end}", make), window


def covers(window: Window, wanted: Window) -> bool:
    return window.start <= wanted.start and wanted.end <= window.end


def _kept_window(key: str, wanted: Window) -> Window | None:
    for path in _folder().glob(f"{key}-*-*"):
        with suppress(ValueError):
            start, end = map(int, path.name.split("-")[1:])
            if covers(Window(start, end), wanted):
                return Window(start, end)
    return None


def _widened(wanted: Window, recording: RecordedRun) -> Window:
    margin = max(MARGIN, (wanted.end - wanted.start) // 2)
    start, end = wanted.start - margin, wanted.end + margin
    last = recording.overview.end
    return WHOLE_RUN._replace(start=max(start, 0), end=end if end < last else END_OF_TIME)


def _folder() -> Path:
    return cache.private_folder("replayed")
