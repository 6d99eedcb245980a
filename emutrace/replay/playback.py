"""Runs a recording through the engine."""

from collections.abc import Callable, Iterator

from emutrace.errors import BadRecording
from emutrace.replay.engine import DamagedInput, Engine, Options
from emutrace.store.reader import RecordingReader

Progress = Callable[[float], None]  # Told the fraction that is done.

STEP_WORDS = 1 << 18  # Bounds what the outputs can gather between two looks.


class Playback:
    def __init__(self, reader: RecordingReader, options: Options) -> None:
        self._reader, self._options = reader, options
        self._checkpoint, self._chunks = reader.seek(options.start)
        self.engine = Engine(reader.code, options)
        try:
            self.engine.learn_code()
        except DamagedInput:
            raise BadRecording(f"{reader.file.path} has damaged code: record it again") from None

    def steps(self, progress: Progress | None = None) -> Iterator[None]:
        """Pause whenever the engine's outputs should be taken; the last time, it has finished."""
        reader, engine = self._reader, self.engine
        chunk = self._checkpoint
        try:
            if chunk:
                engine.restore(reader.file.parts(chunk)[0])
            decoded = reader.events(self._chunks, self._options.accesses)
            for done, words in enumerate(decoded):
                chunk = self._chunks[done]
                while len(words) and engine.totals().floor <= self._options.end:
                    words = words[engine.run(words, STEP_WORDS) :]
                    yield
                if len(words):
                    break
                if progress:
                    progress((done + 1) / len(self._chunks))
        except DamagedInput:
            assert chunk
            raise reader.file.damage(chunk) from None
        engine.finish()
        yield

    def run(self, progress: Progress | None = None) -> Engine:
        for _ in self.steps(progress):
            self.engine.take("thread_stacks")
        return self.engine
