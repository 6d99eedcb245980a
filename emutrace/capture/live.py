"""Hands what a guest does to the user's own function, while the guest runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.calls import CallReader, Calls, Functions
from emutrace.analysis.memory.access_batches import AccessReader
from emutrace.analysis.program_events import Event, EventReader
from emutrace.analysis.syscall_log import Syscall, described
from emutrace.base.output import Output
from emutrace.engine.engine import Engine
from emutrace.engine.observers.syscalls import SyscallBatch
from emutrace.engine.playback import BATCH_WORDS
from emutrace.format.code import Code
from emutrace.format.events import Words
from emutrace.format.processes import ProcessTable
from emutrace.format.writer import RecordingWriter


@dataclass(frozen=True)
class Batch:
    """What ended since the batch before. It may be kept."""

    time: int  # The latest that any thread has reached.
    calls: Calls
    accesses: NDArray[np.void]  # Empty without `mem`.
    events: list[Event]
    functions: Functions
    _syscalls: SyscallBatch
    _process_table: ProcessTable

    @cached_property
    def syscalls(self) -> list[Syscall]:
        return list(described(self._syscalls, self._process_table))


class WatchedWriter(RecordingWriter):
    """Plays just what is stored, so the batches add up to what the recording will answer."""

    def __init__(
        self,
        watch: Callable[[Batch], object],
        output: Output,
        code: Code,
        process_table: ProcessTable,
        has_accesses: bool,
        keep_last: int | None,
    ) -> None:
        super().__init__(output, code, process_table, has_accesses, keep_last)
        self._watch = watch
        self._engine = engine = Engine(code)
        self._calls, self._events = CallReader(engine, True), EventReader(process_table)
        self._accesses = AccessReader(engine, process_table)
        self._began_at: int | None = None

    def add_events(self, words: Words) -> Words:
        self._engine.learn_code()
        self._began_at, rest = self._began_at or 0, words
        while len(rest):
            rest = rest[self._engine.run(rest, BATCH_WORDS) :]
            self._deliver()
        return super().add_events(words)

    def add_checkpoint(self, state: bytes, time: int, instructions: int) -> None:
        if self._began_at is None:
            self._began_at = time
            self._engine.learn_code()
            self._engine.restore(state)
        super().add_checkpoint(state, time, instructions)

    def finish_events(self, time: int, instructions: int) -> None:
        super().finish_events(time, instructions)
        self._engine.finish()
        self._deliver(is_last=True)

    def _deliver(self, is_last: bool = False) -> None:
        time, syscalls = self._engine.totals().time, self._calls.take_syscalls()
        events = [each.from_time(self._began_at or 0) for each in self._events.read(syscalls)]
        events += self._events.finish(time) if is_last else []
        calls, accesses = self._calls.take(), self._accesses.take()
        if len(calls) or len(accesses) or len(syscalls.rows) or events:
            names = Functions(self._code)
            self._watch(Batch(time, calls, accesses, events, names, syscalls, self._process_table))
