"""Runs a recording through the engine."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from itertools import count
from threading import Event
from typing import TypeVar

from emutrace.base import limits
from emutrace.base.errors import BadRecording
from emutrace.engine.engine import WHOLE_RUN, DamagedInput, Engine, Window
from emutrace.format.events import EVERYTHING
from emutrace.format.reader import RecordingReader, Segment

Progress = Callable[[float], None]  # Told the fraction that is done.
T = TypeVar("T")

MOST_CORES = 4  # Each takes about 70 MB.
BATCH_WORDS = 1 << 18  # Bounds what observers can gather between two looks.
BATCH_PHRASES = 1 << 14
BATCHES_PER_CHECK = 8


class Playback:
    def __init__(
        self,
        reader: RecordingReader,
        window: Window = WHOLE_RUN,
        segment: Segment | None = None,
        hands_over: bool = False,
    ) -> None:
        """Attach observers to `engine`, and then run it.

        With `hands_over`, count nothing that a playback of the next segment will.
        """
        self.reader = reader
        self._checkpoint, self._chunks = segment or reader.seek(window.start)
        self._hands_over = hands_over
        self.engine = Engine(reader.code, window)
        self.engine.state.expects_late_copies = reader.has_late_copies
        self.access_filter = EVERYTHING  # Which accesses to read, if an observer wants any.
        try:
            self.engine.learn_code()
        except DamagedInput:
            raise BadRecording(f"{reader.file.path} has damaged code: record it again") from None

    def batches(self, progress: Progress | None = None) -> Iterator[None]:
        """Pause whenever the observers' rows should be taken; the last time, all is finished."""
        reader, engine = self.reader, self.engine
        chunk, batches, end = self._checkpoint, count(), engine.window.end
        try:
            if chunk:
                engine.restore(reader.file.parts(chunk)[0], reader.earliest_wake(chunk))
            run, size = engine.run, BATCH_WORDS
            if engine.state.hooked.on_access and reader.head["accesses"]:
                pieces = reader.accesses(self._chunks, self.access_filter)
            elif engine.takes_phrases:
                pieces, run, size = reader.phrases(self._chunks), engine.run_phrases, BATCH_PHRASES
            else:
                pieces = reader.blocks(self._chunks)
            for done, words in pieces:
                chunk = self._chunks[done]
                awaits_wake = reader.earliest_wake(chunk) <= end
                while len(words) and (awaits_wake or engine.totals().floor <= end):
                    words = words[(taken := run(words, size)) :]
                    if next(batches) % BATCHES_PER_CHECK == 0 or taken < size:
                        check_limits(reader, engine)
                    if progress:
                        progress((done + (not len(words))) / len(self._chunks))
                    yield
                if len(words):
                    break
        except DamagedInput:
            assert chunk
            raise reader.file.damage(chunk) from None
        if self._hands_over:
            engine.hand_over()
        engine.finish()
        yield

    def run(self, progress: Progress | None = None) -> Engine:
        for _ in self.batches(progress):
            pass
        return self.engine

    def observe(self, attach: Callable[[Engine], T], progress: Progress | None = None) -> T:
        """Run with one more observer, whose rows fit in memory, and give that."""
        observer = attach(self.engine)
        self.run(progress)
        return observer


def check_limits(reader: RecordingReader, engine: Engine) -> None:
    file = reader.file
    if engine.is_overgrown:
        fault = "has more than 65,536 threads or 8 million frames at"
    elif engine.state.effort > limits.most_effort(file.size):
        fault = "needs too long a search through its stacks, for a file of its size, by"
    else:
        return
    raise BadRecording(
        f"{file.path} {fault} time {engine.totals().time}: ask about what came before, with --to"
    )


def side_by_side(tasks: Sequence[Callable[[Progress], T]], progress: Progress | None) -> list[T]:
    """Run each in a thread. If one fails or is interrupted, the rest end as they tell progress."""
    done, given_up = [0.0] * len(tasks), Event()

    def advance(index: int, fraction: float) -> None:
        if given_up.is_set():
            raise CancelledError
        done[index] = fraction
        if progress:
            progress(sum(done) / len(done))

    with ThreadPoolExecutor(len(tasks)) as pool:
        try:
            return list(pool.map(lambda n: tasks[n](partial(advance, n)), range(len(tasks))))
        finally:
            given_up.set()


def play_on_all_cores(reader: RecordingReader, progress: Progress | None) -> list[Engine]:
    """Play a segment on each. The finished engines' counts per function add up."""
    parts = reader.divide(min(len(os.sched_getaffinity(0)), MOST_CORES))
    playbacks = [Playback(reader, segment=each, hands_over=each is not parts[-1]) for each in parts]
    return side_by_side([each.run for each in reversed(playbacks)], progress)
