"""Gives a chunk's events with the accesses that a replay reports: see merge.c."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from emutrace.base import c, native
from emutrace.engine.engine import Rows
from emutrace.format.events import Words
from emutrace.format.inputs import Inputs
from emutrace.replay.programs.chunks import StepChunk
from emutrace.replay.programs.execution import Place

Accesses = Mapping[int, Rows]  # By process image.


class Part(NamedTuple):
    """Some whole phrases of a chunk."""

    start: Place
    end: Place
    path_end: int
    times: range  # No instruction of it lies outside.


def parts_of(number: int, chunk: StepChunk, instructions: int) -> Iterator[Part]:
    """Cut a chunk into parts of about so many instructions."""
    rows, tables = chunk.rows, chunk.tables
    done = np.append(0, np.cumsum(tables.phrases["instructions"][tables.path], dtype=np.int64))
    cuts = np.unique(np.searchsorted(done, np.arange(instructions, done[-1], instructions)))
    start = Place(number)
    for cut in [*cuts[cuts < len(tables.path)].tolist(), len(tables.path)]:
        end, step = Place(number + 1), int(np.searchsorted(rows["path_end"], cut, "right"))
        if cut < len(tables.path):
            first = rows["path_end"][step - 1] if step else 0
            end = Place(number, step, int(done[cut] - done[first]))
        own = slice(start.step, step + 1)
        firsts, ends = rows["time"][own].copy(), chunk.end_times[own].copy()
        firsts[:1] += np.uint64(start.instruction)
        if end.chunk == number:
            ends[-1] = int(rows["time"][step]) + end.instruction
        times = range(int(firsts.min()), int(ends.max())) if len(firsts) else range(0)
        yield Part(start, end, cut, times)
        start = end


class Merger:
    def __init__(self, chunk: StepChunk, inputs: Inputs, span: range) -> None:
        """Of the kernel's stores, it gives those that touch `span`."""
        self._chunk, self._inputs, self._free = chunk, inputs, c.engine_free_items
        self._images, queues = np.unique(chunk.images, return_inverse=True)
        self._queue_of_step = queues.astype(np.uint32)
        self._state = state = c.Merger()
        state.next = chunk.phrased.ctypes.data
        state.end = chunk.phrased.ctypes.data + chunk.phrased.nbytes
        state.input, state.input_bytes = inputs.ops.ctypes.data, native.address_of(inputs.data)
        state.low, state.span = span.start, span.stop - 1 - span.start

    def __del__(self) -> None:
        self._free(self._state.words.items)

    def merge(self, path_end: int, accesses: Accesses | None) -> Iterator[Words]:
        """Go on up to an index of the path. With None, give no access at all."""
        self._state.with_stores = accesses is not None
        own = [(accesses or {}).get(each, np.empty(0)) for each in self._images.tolist()]
        queues = np.array([(x.ctypes.data, x.ctypes.data + x.nbytes) for x in own], np.uint64)
        given, is_done = (self._chunk.source, queues, self._queue_of_step, path_end), False
        while not is_done:
            is_done = c.merge_events(self._state, *given)
            yield self._state.words.take()
