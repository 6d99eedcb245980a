"""Finds where an execution must stop to show a process as it was at a time."""

import numpy as np
from numpy.typing import NDArray

from emutrace import syscalls
from emutrace.base.c import StepEnding
from emutrace.replay.programs.chunks import StepChunk
from emutrace.replay.programs.execution import Execution, Place


def place_after(execution: Execution, image: int, time: int) -> Place:
    """Give the place just after the instruction at a time, or else just before the image ends.

    While it waits, those who share its memory go on only up to that time.
    """
    chunks, sharers = execution.chunks, execution.launches.sharers
    others = list(sharers - {image}) if image in sharers else []
    first, overtaken, is_seen = chunks.first_with(time), None, False
    for number in range(first, len(chunks)):
        chunk = chunks[number]
        is_own, is_beyond = chunk.images == image, chunk.end_times > time + 1
        stop = _first(is_own & (is_beyond | _ends(execution, chunk, image)))
        if len(done := np.flatnonzero(is_own[:stop])):
            overtaken, is_seen = None, True
        after = int(done[-1]) if len(done) else 0
        rival = after + _first((np.isin(chunk.images, others) & is_beyond)[after:])
        if rival < stop:
            overtaken = overtaken or _within(chunk, number, rival, time)
        if stop < len(chunk.rows):
            is_running = chunk.rows["time"][stop] <= time and chunk.rows["instructions"][stop]
            return overtaken if overtaken and not is_running else _within(chunk, number, stop, time)
    for number in () if is_seen else reversed(range(first)):
        chunk = chunks[number]
        if (is_own := chunk.images == image).any():
            if (stop := _first(is_own & _ends(execution, chunk, image))) < len(chunk.rows):
                return _within(chunk, number, stop, time)
            break
    return overtaken or Place(len(chunks))


def _first(flags: NDArray[np.bool_]) -> int:
    return int(np.append(flags, True).argmax())


def _ends(execution: Execution, chunk: StepChunk, image: int) -> NDArray[np.bool_]:
    """After a plain exit, the execution keeps the process."""
    names = syscalls.names(execution.launches.arch_of(image))
    exits = [number for number, name in names.items() if name == "exit"]
    is_ending: NDArray[np.bool_] = chunk.rows["ending"] == StepEnding.ENDS_PROCESS
    return is_ending & ~np.isin(chunk.rows["argument"], exits)


def _within(chunk: StepChunk, number: int, step: int, time: int) -> Place:
    began, instructions, unrun = chunk.rows[["time", "instructions", "unrun"]][step].tolist()
    return Place(number, step, max(min(time + 1 - began, instructions - unrun), 0))
