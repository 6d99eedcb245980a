"""A recording's chunks of steps, by their number."""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from emutrace.base import c, native
from emutrace.engine.engine import DamagedInput, Engine
from emutrace.engine.observers.steps import Steps, StepTables
from emutrace.engine.playback import Playback, check_limits
from emutrace.format.chunks import Chunk, ChunkKind
from emutrace.format.events import Words
from emutrace.format.inputs import InputReader, Inputs
from emutrace.format.reader import RecordingReader

KEPT_CHUNKS = 5


class StepChunk:
    def __init__(
        self, number: int, tables: StepTables, code: tuple[bytes, bytes], phrased: Words, floor: int
    ) -> None:
        """After it, no running thread is behind the time `floor`."""
        self.tables, self.rows, self.phrased, self.floor = tables, tables.rows, phrased, floor
        addresses = [*(each.ctypes.data for each in tables), *map(native.address_of, code), number]
        self.source = c.ScriptSource(*addresses)
        self.images: NDArray[np.uint32] = self.rows["process_image"]
        # An instruction that faulted has a time too.
        unrun = np.maximum(self.rows["unrun"], 1) - 1
        self.end_times: NDArray[np.uint64] = self.rows["time"] + self.rows["instructions"] - unrun
        self.has_late_cuts = False

    def take_cuts_from(self, following: "StepChunk") -> None:
        """The news that a block faulted may come with the next chunk. An execution that stops
        before that must not have run the whole block."""
        rows, ops = following.rows, following.tables.ops
        starts = np.append(0, rows["ops_end"][:-1])[: len(rows)]
        found = np.flatnonzero((rows["instructions"] == 0) & (rows["ops_end"] > starts))
        for index in found[ops[starts[found]] == c.OP_FLAG | c.OpKind.CUT].tolist():
            cut = c.Op.from_buffer_copy(ops[starts[index] :].data)
            is_own = self.images == following.images[index]
            for step in np.flatnonzero(is_own & (self.rows["tid"] == rows["tid"][index]))[-1:]:
                if self.rows["instructions"][step] >= cut.size > 0:
                    self.rows["cut_at"][step], self.rows["unrun"][step] = cut.address, cut.size
                    self.end_times[step] -= np.uint64(cut.size - 1)
        self.has_late_cuts = True


class StepChunks:
    """Another thread makes the next one meanwhile."""

    def __init__(
        self, reader: RecordingReader, inputs: InputReader, prepare: Callable[[Inputs], None]
    ) -> None:
        self._reader, self._inputs, self._prepare = reader, inputs, prepare
        self._code = bytes(reader.code.block_rows), bytes(reader.code.pool)
        self.events: list[Chunk] = []
        self._checkpoints: dict[int, Chunk | None] = {0: None}  # By the chunk that follows.
        for chunk in reader.file.chunks:
            if chunk.kind == ChunkKind.CHECKPOINT:
                self._checkpoints[len(self.events)] = chunk
            elif chunk.kind == ChunkKind.EVENTS:
                self.events.append(chunk)
        self._starts = list(self._checkpoints)
        self._made: OrderedDict[int, Future[StepChunk]] = OrderedDict()
        self._in_use = WeakValueDictionary[int, StepChunk]()  # What callers hold is not made again.
        self._maker = ThreadPoolExecutor(1)
        self._playing: tuple[int, Engine, Steps] | None = None  # With the chunk that is next.

    def __len__(self) -> int:
        return len(self.events)

    def __getitem__(self, number: int) -> StepChunk:
        if number not in self._made and (held := self._in_use.get(number)):
            return held
        for each in range(number, min(number + 3, len(self))):
            if each not in self._made:
                self._made[each] = self._maker.submit(self._make, each)
            self._made.move_to_end(each)
        while len(self._made) > KEPT_CHUNKS:
            self._made.popitem(last=False)[1].cancel()
        chunk = self._made[number].result()
        if number + 1 < len(self) and not chunk.has_late_cuts:
            chunk.take_cuts_from(self._made[number + 1].result())
        self._in_use[number] = chunk
        return chunk

    def first_with(self, time: int) -> int:
        """No chunk before this one has an instruction at or after the time."""
        return max(bisect_right([each.time for each in self.events], time) - 1, 0)

    def close(self) -> None:
        self._maker.shutdown(cancel_futures=True)

    def _make(self, number: int) -> StepChunk:
        first = self._starts[bisect_right(self._starts, number) - 1]
        if self._playing and first <= self._playing[0] <= number:
            first, engine, steps = self._playing
        else:
            engine, steps = self._restore(first)
        self._playing, check = None, partial(check_limits, self._reader, engine)
        for chunk in self.events[first : number + 1]:
            inputs = self._inputs.of_events(chunk)
            self._prepare(inputs)
            _, phrased = next(self._reader.phrases([chunk]))
            try:
                tables = steps.of_chunk(engine, phrased, inputs, check)
            except DamagedInput:
                raise self._reader.file.damage(chunk) from None
        self._playing = (number + 1, engine, steps)
        return StepChunk(number, tables, self._code, phrased, engine.totals().floor)

    def _restore(self, number: int) -> tuple[Engine, Steps]:
        engine = Playback(self._reader).engine
        steps = Steps(engine)
        if checkpoint := self._checkpoints[number]:
            try:
                engine.restore(self._reader.file.parts(checkpoint)[0])
            except DamagedInput:
                raise self._reader.file.damage(checkpoint) from None
        return engine, steps
