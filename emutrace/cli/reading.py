"""What the commands that read a recording share: opening it, with a progress bar."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from emutrace.base.output import StrPath
from emutrace.cli import options
from emutrace.cli.render.text import remark
from emutrace.format.chunks import is_bundle
from emutrace.recording import Recording

QUIET_SECONDS = 0.5  # Shorter work needs no progress bar.

symbols = options.of(Recording)


def open_recording(
    path: Path, qemu: StrPath | None = None, symbols: Sequence[str] = ()
) -> Recording:
    """A bundle may first have to be run, which takes long enough to say so."""
    if not is_bundle(path):
        return Recording(path, symbols)
    from emutrace.replay.rerun import recording_of_bundle

    recording = Recording(recording_of_bundle(path, remark, qemu), symbols)
    recording.path = path
    return recording


@contextmanager
def opened(path: Path, doing: str | None, symbols: Sequence[str] = ()) -> Iterator[Recording]:
    """Open a recording, with a progress bar for long work unless `doing` is None."""
    recording = open_recording(path, symbols=symbols)
    if recording.outcome.ended_early:
        remark(f"{path} ends before its run did: `emutrace info` says why")
    elif recording.outcome.untraced:
        remark(f"{path} lacks programs that ran untraced: `emutrace info` says which")
    elif not recording.complete:
        remark(f"{path} is cut off: it holds the run up to its last whole chunk")
    with ExitStack() as stack:
        if doing and sys.stderr.isatty():
            recording.progress = _ProgressBar(stack, doing).update
        elif sys.stderr.isatty():
            recording.replay_progress = _ProgressBar(stack, "Executing again", True).update
        yield recording


class _ProgressBar:
    def __init__(self, stack: ExitStack, doing: str, gives_way: bool = False) -> None:
        """With `gives_way`, it vanishes whenever it is full, since output may follow."""
        self._gives_way = gives_way
        self._stack, self._doing, self._began = stack, doing, time.monotonic()
        self._bar: Any = None

    def update(self, fraction: float) -> None:
        if self._gives_way and fraction >= 1:
            self._stack.close()
            self._bar, self._began = None, time.monotonic()
        elif self._bar is None and time.monotonic() - self._began > QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar = self._stack.enter_context(bar)
            self._task = bar.add_task(self._doing, total=1)
        if self._bar is not None:
            self._bar.update(self._task, completed=fraction)
