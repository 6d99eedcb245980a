"""Runs events through the engine as they arrive, and stores those of the window that was asked for.

The engine sees the run from its start, so the stack is right wherever the window begins.
"""

import time
from collections.abc import Callable

import numpy as np

from emutrace.analysis.names.function_names import goes_by, no_such_function
from emutrace.capture.request import TraceOptions
from emutrace.engine.engine import Engine
from emutrace.engine.layouts import FunctionFlag
from emutrace.format import wire
from emutrace.format.events import Words
from emutrace.format.writer import RecordingWriter

CHUNK_WORDS = 1 << 24
FLUSH_SECONDS = 1.0  # The most that is lost if we are killed.
WORDS_PER_STATE_BYTE = 16  # Keeps checkpoints of very deep stacks rare.


class Recorder:
    def __init__(
        self,
        request: TraceOptions,
        engine: Engine,
        writer: RecordingWriter,
        collect: Callable[[Engine], None],
    ) -> None:
        self._request, self._engine, self._writer, self._collect = request, engine, writer, collect
        self.has_started, self.has_stopped = request.start_at is None, False
        self.expects_requests = False  # The program has asked to start or stop, or soon will.
        self.is_paused = self.was_paused = self._has_stored = False
        self._paused_at = self._unstored = 0  # In instructions.
        self._awaited = request.start_at or request.stop_at
        self._flagged: list[int] = []
        self._functions_seen = 0
        self._chunk_words = min(CHUNK_WORDS, request.last // 32) if request.last else CHUNK_WORDS
        self._words_until_checkpoint = self._chunk_words
        self._flushed_at = time.monotonic()

    @property
    def batch_words(self) -> int:
        return self._chunk_words

    @property
    def instructions(self) -> int:
        return self._engine.totals().instructions

    @property
    def _stored_instructions(self) -> int:
        return (self._paused_at if self.is_paused else self.instructions) - self._unstored

    def learn_code(self) -> None:
        self._engine.learn_code()
        self._flag_awaited()

    def add(self, words: Words) -> None:
        while len(words) and not self.has_stopped:
            taken = self._run(words)
            if taken < len(words):
                if words[taken] == wire.ASKS_STOP:
                    self.pause()
                elif words[taken] == wire.ASKS_START:
                    self._resume()
                else:
                    self._on_awaited(words[taken : taken + 1])
                taken += 1
            words = words[taken:]
        if self._words_until_checkpoint <= 0 and self._is_storing:
            self._checkpoint()
        elif self._writer.waiting_words >= CHUNK_WORDS:
            self.flush()

    def pause(self) -> None:
        if not self.is_paused:
            self.is_paused = self.was_paused = True
            self._paused_at = self.instructions

    def _resume(self) -> None:
        if self.is_paused:
            self.is_paused = False
            self._unstored += self.instructions - self._paused_at
            self._begin_storing()

    @property
    def _is_storing(self) -> bool:
        return self.has_started and not self.is_paused

    def _begin_storing(self) -> None:
        self._engine.catch_up()
        if self._is_storing and self._has_stored:
            self._writer.add_events(np.frombuffer(wire.splice(self._engine.save()), np.uint32))
        elif self._is_storing:
            self._checkpoint()

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed_at > FLUSH_SECONDS:
            self.flush()

    def finish(self) -> None:
        totals = self._engine.totals()
        self._writer.finish_events(totals.time, self._stored_instructions)

    def unreached(self) -> str | None:
        """Say so if the function to start or stop at was never called."""
        if self.is_paused and not self._has_stored:
            return "--paused: the program never asked to start: have it call emutrace_start()"
        if self._awaited is None:
            return None
        option = "--stop-at" if self.has_started else "--start-at"
        if self._flagged:
            return f"{option}: {self._awaited} was not called in the traced window"
        return f"{option}: {no_such_function(self._engine.code, self._awaited)}"

    def _run(self, words: Words) -> int:
        self._has_stored |= self._is_storing
        if self._is_storing and not self._flagged and not self.expects_requests:
            taken = len(words)
            self._engine.run_phrases(self._writer.add_events(words))
        else:
            taken = self._engine.run(words)
            if self._is_storing:
                self._engine.learn_phrases(self._writer.add_events(words[:taken]))
        wake = self._engine.take_earliest_wake()
        if self._is_storing:
            self._writer.note_wake(wake)
        self._collect(self._engine)
        self._words_until_checkpoint -= taken
        return taken

    def _on_awaited(self, first_block: Words) -> None:
        """The function's first block belongs to the window, at either end."""
        for function in self._flagged:
            self._engine.flag(function, FunctionFlag.STOPS, False)
        self._flagged, self._functions_seen = [], 0
        if self.has_started:
            self.has_stopped, self._awaited = True, None
        else:
            self.has_started, self._awaited = True, self._request.stop_at
            self._begin_storing()
        self._run(first_block)
        self._flag_awaited()

    def _flag_awaited(self) -> None:
        code = self._engine.code
        if self._awaited is not None:
            for function in range(self._functions_seen, len(code.functions)):
                if goes_by(code, function, self._awaited):
                    self._engine.flag(function, FunctionFlag.STOPS)
                    self._flagged.append(function)
            self._functions_seen = len(code.functions)

    def _checkpoint(self) -> None:
        state, totals = self._engine.save(), self._engine.totals()
        self._writer.add_checkpoint(state, totals.time, self._stored_instructions)
        self._has_stored = True
        self._words_until_checkpoint = max(self._chunk_words, len(state) * WORDS_PER_STATE_BYTE)
        self._flushed_at = time.monotonic()

    def flush(self) -> None:
        self._writer.flush(self._engine.totals().time)
        self._flushed_at = time.monotonic()
