"""Runs events through the engine as they arrive, and stores those of the window that was asked for.

The engine sees the run from its start, so the stack is right wherever the window begins.
"""

import time
from collections.abc import Callable
from enum import Flag, auto

import numpy as np

from emutrace.analysis.names.function_names import goes_by, no_such_function
from emutrace.base.c import MAX_BLOCK_INSTRUCTIONS
from emutrace.capture.options import TraceOptions
from emutrace.engine.engine import END_OF_TIME, Engine, Window
from emutrace.format import wire
from emutrace.format.events import Words
from emutrace.format.writer import RecordingWriter

CHUNK_WORDS = 1 << 24
FLUSH_SECONDS = 1.0  # The most that is lost if we are killed.
LAGGARDS_TURN = 1 << 22  # Instructions between two looks at the threads that are behind.
WORDS_PER_STATE_BYTE = 16  # Keeps checkpoints of very deep stacks rare.


class State(Flag):
    """The first three are reasons to store nothing, and they may hold together."""

    AWAITS_START = auto()  # The function of --start-at has not been called, or a window begun.
    PAUSED = auto()
    STOPPED = auto()  # For good.
    EMPTY = auto()  # Nothing has been stored yet.


HELD = State.AWAITS_START | State.PAUSED | State.STOPPED


class Recorder:
    def __init__(
        self,
        options: TraceOptions,
        engine: Engine,
        writer: RecordingWriter,
        collect: Callable[[], None],
    ) -> None:
        self._options, self._engine, self._writer, self._collect = options, engine, writer, collect
        self.state = State.EMPTY | State.AWAITS_START if options.start_at else State.EMPTY
        self._paused_at: int | None = None  # In instructions, for the latest pause.
        self._unstored = 0
        self._awaited = options.start_at or options.stop_at
        self._flagged: list[int] = []
        self._functions_seen = 0
        self._chunk_words = min(CHUNK_WORDS, options.last // 32) if options.last else CHUNK_WORDS
        self._words_until_checkpoint = self._chunk_words
        self._flushed_at = time.monotonic()
        self._alarms: list[tuple[int, Callable[[], None]]] = []
        self._window_end, self.is_past_window = 0, False

    @property
    def batch_words(self) -> int:
        return self._chunk_words

    @property
    def instructions(self) -> int:
        return self._engine.totals().instructions

    @property
    def has_stopped(self) -> bool:
        return State.STOPPED in self.state

    @property
    def was_paused(self) -> bool:
        return self._paused_at is not None

    @property
    def _is_storing(self) -> bool:
        return not self.state & HELD

    @property
    def _stored_instructions(self) -> int:
        until = (self._paused_at or 0) if State.PAUSED in self.state else self.instructions
        return until - self._unstored

    def at(self, time: int, action: Callable[[], None]) -> None:
        """Act after the first block that takes any thread to a time."""
        self._alarms = sorted([*self._alarms, (time, action)], key=lambda each: each[0])

    def keep_only(self, window: Window) -> None:
        """Store a little more than the window, and nothing else."""
        if window.start > MAX_BLOCK_INSTRUCTIONS:
            self.state |= State.AWAITS_START
            start = window.start - MAX_BLOCK_INSTRUCTIONS
            self.at(start, lambda: self._begin_storing(State.AWAITS_START))
        if window.end != END_OF_TIME:
            self._window_end = window.end
            self.at(window.end + MAX_BLOCK_INSTRUCTIONS, self._end_window)

    def _end_window(self) -> None:
        totals = self._engine.totals()
        if self._engine.state.streams.count > 1 and totals.floor < self._window_end:
            self.at(totals.time + LAGGARDS_TURN, self._end_window)
        else:
            self.is_past_window = True
            self.pause()

    def _words_to_alarm(self) -> int | None:
        """Ring those that are due, and say how many words are sure not to pass the next."""
        while self._alarms:
            if (left := self._alarms[0][0] - self._engine.totals().time) > 0:
                return left // MAX_BLOCK_INSTRUCTIONS + 1
            self._alarms.pop(0)[1]()
        return None

    def learn_code(self) -> None:
        self._engine.learn_code()
        self._flag_awaited()

    def add(self, words: Words, expects_requests: bool) -> None:
        while len(words) and not self.has_stopped:
            most = self._words_to_alarm()
            if self.has_stopped:
                break
            most = most if most and most < len(words) else None
            taken = self._run(words, expects_requests, most)
            if taken < (most or len(words)):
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

    def stop(self) -> None:
        self.state |= State.STOPPED

    def pause(self) -> None:
        if State.PAUSED not in self.state:
            self.state |= State.PAUSED
            self._paused_at = self.instructions

    def _resume(self) -> None:
        if State.PAUSED in self.state and not self.is_past_window:
            self._unstored = self.instructions - self._stored_instructions
            self._begin_storing(State.PAUSED)

    def _begin_storing(self, lifted: State) -> None:
        self.state &= ~lifted
        self._engine.catch_up()
        if self.state == State.EMPTY:
            self._checkpoint()
        elif self._is_storing:
            self._writer.add_events(np.frombuffer(wire.splice(self._engine.save()), np.uint32))

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed_at > FLUSH_SECONDS:
            self.flush()

    def finish(self) -> None:
        totals = self._engine.totals()
        self._writer.finish_events(totals.time, self._stored_instructions)

    def unreached(self) -> str | None:
        """Say so if the function to start or stop at was never called."""
        if State.PAUSED | State.EMPTY in self.state:
            return "--paused: the program never asked to start: have it call emutrace_start()"
        if self._awaited is None:
            return None
        option = "--start-at" if State.AWAITS_START in self.state else "--stop-at"
        if self._flagged:
            return f"{option}: {self._awaited} was not called in the traced window"
        return f"{option}: {no_such_function(self._engine.code, self._awaited)}"

    def _run(self, words: Words, expects_requests: bool, most: int | None = None) -> int:
        """Where the engine can't stop early, it takes the writer's phrases, which is quicker."""
        if is_storing := self._is_storing:
            self.state &= ~State.EMPTY
        if is_storing and not (self._flagged or expects_requests or most):
            taken = len(words)
            self._engine.run_phrases(self._writer.add_events(words))
        else:
            taken = self._engine.run(words, most)
            if is_storing:
                self._engine.learn_phrases(self._writer.add_events(words[:taken]))
        wake = self._engine.take_earliest_wake()
        if is_storing:
            self._writer.note_wake(wake)
        self._collect()
        self._words_until_checkpoint -= taken
        return taken

    def _on_awaited(self, first_block: Words) -> None:
        """The function's first block belongs to the window, at either end."""
        for function in self._flagged:
            self._engine.stop_at(function, False)
        self._flagged, self._functions_seen = [], 0
        if starts := State.AWAITS_START in self.state:
            self._begin_storing(State.AWAITS_START)
        self._run(first_block, expects_requests=False)
        self._awaited = self._options.stop_at if starts else None
        if not starts:
            self.stop()
        self._flag_awaited()

    def _flag_awaited(self) -> None:
        code = self._engine.code
        if self._awaited is not None:
            for function in range(self._functions_seen, len(code.functions)):
                if goes_by(code, function, self._awaited):
                    self._engine.stop_at(function)
                    self._flagged.append(function)
            self._functions_seen = len(code.functions)

    def _checkpoint(self) -> None:
        state, totals = self._engine.save(), self._engine.totals()
        self._writer.add_checkpoint(state, totals.time, self._stored_instructions)
        self.state &= ~State.EMPTY
        self._words_until_checkpoint = max(self._chunk_words, len(state) * WORDS_PER_STATE_BYTE)
        self._flushed_at = time.monotonic()

    def flush(self) -> None:
        self._writer.flush(self._engine.totals().time)
        self._flushed_at = time.monotonic()
