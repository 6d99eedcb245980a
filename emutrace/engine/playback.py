"""Runs a recording through the engine."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

from emutrace.base import limits
from emutrace.base.errors import BadRecording
from emutrace.engine.engine import DamagedInput, Engine, EngineOptions
from emutrace.format.events import EVERYTHING
from emutrace.format.reader import RecordingReader, Segment

Progress = Callable[[float], None]  # Told the fraction that is done.

MOST_CORES = 4  # Each takes about 70 MB.
STEP_WORDS = 1 << 18  # Bounds what the outputs can gather between two looks.
STEP_PHRASES = 1 << 14
STEPS_PER_CHECK = 8


class Playback:
    def __init__(
        self,
        reader: RecordingReader,
        options: EngineOptions,
        segment: Segment | None = None,
        hands_over: bool = False,
    ) -> None:
        """With `hands_over`, count nothing that a playback of the next segment will."""
        self._reader, self._options = reader, options
        self._checkpoint, self._chunks = segment or reader.seek(options.start)
        self._hands_over = hands_over
        self.engine = Engine(reader.code, options)
        self.access_filter = EVERYTHING  # Which accesses to replay, if the options ask for any.
        try:
            self.engine.learn_code()
        except DamagedInput:
            raise BadRecording(f"{reader.file.path} has damaged code: record it again") from None

    def steps(self, progress: Progress | None = None) -> Iterator[None]:
        """Pause whenever the engine's outputs should be taken; the last time, it has finished."""
        reader, engine = self._reader, self.engine
        chunk, steps = self._checkpoint, count()
        try:
            if chunk:
                engine.restore(reader.file.parts(chunk)[0], reader.earliest_wake(chunk))
            run, step = engine.run, STEP_WORDS
            if self._options.accesses and reader.head["accesses"]:
                pieces = reader.accesses(self._chunks, self.access_filter)
            elif engine.takes_phrases:
                pieces, run, step = reader.phrases(self._chunks), engine.run_phrases, STEP_PHRASES
            else:
                pieces = reader.blocks(self._chunks)
            for done, words in pieces:
                chunk = self._chunks[done]
                awaits_wake = reader.earliest_wake(chunk) <= self._options.end
                while len(words) and (awaits_wake or engine.totals().floor <= self._options.end):
                    words = words[(taken := run(words, step)) :]
                    if next(steps) % STEPS_PER_CHECK == 0 or taken < step:
                        self._check_limits()
                    yield
                if len(words):
                    break
                if progress:
                    progress((done + 1) / len(self._chunks))
        except DamagedInput:
            assert chunk
            raise reader.file.damage(chunk) from None
        if self._hands_over:
            engine.hand_over()
        engine.finish()
        yield

    def _check_limits(self) -> None:
        file, engine = self._reader.file, self.engine
        if engine.is_overgrown:
            fault = "has more than 65,536 threads or 8 million frames at"
        elif engine.effort > limits.most_effort(file.size):
            fault = "needs too long a search through its stacks, for a file of its size, by"
        else:
            return
        raise BadRecording(
            f"{file.path} {fault} time {engine.totals().time}: "
            "ask about what came before, with --to"
        )

    def run(self, progress: Progress | None = None) -> Engine:
        for _ in self.steps(progress):
            pass
        return self.engine


def play_side_by_side(reader: RecordingReader, progress: Progress | None) -> list[Engine]:
    """Replay a segment on each core. The finished engines' counts per function add up."""
    *early, last = reader.divide(min(len(os.sched_getaffinity(0)), MOST_CORES))
    others = [Playback(reader, EngineOptions(), each, hands_over=True) for each in early]
    given_up = Event()

    def play(playback: Playback) -> Engine:
        for _ in playback.steps():
            if given_up.is_set():
                break
        return playback.engine

    with ThreadPoolExecutor(MOST_CORES) as pool:
        try:
            running = pool.map(play, others)
            return [Playback(reader, EngineOptions(), last).run(progress), *running]
        finally:
            given_up.set()
