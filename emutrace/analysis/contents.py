"""What some bytes held at a moment, as far as loads and stores up to then have shown it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.places import Target
from emutrace.arch import KERNEL_HALF
from emutrace.errors import EmutraceError
from emutrace.replay.engine import Options
from emutrace.replay.layouts import MemoryChange
from emutrace.replay.playback import Playback, Progress
from emutrace.store.events import Sieve
from emutrace.store.reader import RecordingReader

DEFAULT_BYTES, LARGEST = 64, 1 << 24
REPLACING = (MemoryChange.MAPPED, MemoryChange.UNMAPPED, MemoryChange.DISCARDED)


@dataclass(frozen=True)
class Contents:
    time: int
    pid: int | None  # None for a kernel's memory.
    address: int
    data: bytes  # 0 where it is not known.
    known: tuple[bool, ...]
    tids: tuple[int, ...]  # The threads whose accesses showed it.


def bytes_of(accesses: NDArray[Any], target: Target) -> tuple[NDArray[Any], ...]:
    """Give, for each byte of the target that an access touched: its row, offset and value."""
    rows, steps = np.nonzero(np.arange(8) < accesses["size"][:, None])
    shifts = steps.astype(np.uint64)
    offsets = accesses["address"][rows] + shifts - np.uint64(target.start)
    inside = offsets < target.size
    values = (accesses["value"][rows] >> shifts * np.uint64(8)).astype(np.uint8)
    return rows[inside], offsets[inside].astype(np.int64), values[inside]


class _Latest:
    """Per byte, the newest evidence so far."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.times = np.full(target.size, -1, np.int64)
        self.data, self.known = np.zeros(target.size, np.uint8), np.zeros(target.size, bool)
        self.tids = np.zeros(target.size, np.uint32)

    def see(self, accesses: NDArray[Any]) -> None:
        rows, offsets, values = bytes_of(accesses, self._target)
        times = accesses["time"][rows].astype(np.int64)
        order = np.lexsort((times, offsets))
        last = order[np.append(np.diff(offsets[order]) != 0, True)[: len(order)]]
        # One instruction may load and then store.
        is_store = accesses["is_store"][rows[last]] != 0
        last = last[times[last] + is_store > self.times[offsets[last]]]
        at = offsets[last]
        self.times[at], self.data[at] = times[last], values[last]
        self.known[at], self.tids[at] = (accesses[n][rows[last]] for n in ("has_value", "tid"))

    def forget(self, time: int, start: int, size: int) -> None:
        first = start - self._target.start
        part = slice(max(first, 0), max(first + size, 0))
        self.known[part] &= self.times[part] > time
        np.maximum(self.times[part], time, out=self.times[part])


def contents(
    reader: RecordingReader, targets: Sequence[Target], time: int, progress: Progress | None
) -> Contents:
    target, scope = _choose(reader, targets, time)
    if target.size > LARGEST:
        raise EmutraceError(f"{target.size:,} bytes are too many: give a --size up to {LARGEST:,}")
    ends, latest = _lineage(reader, scope, time + 1), _Latest(target)
    for stretch, done in reader.backwards(time + 1):
        options = Options(end=time + 1, accesses=True, memory_notes=True)
        playback = Playback(reader, options, stretch)
        playback.sieve = Sieve([target.span])
        for _ in playback.steps():
            latest.see(_inherited(playback.engine.take("accesses"), ends))
            notes = _inherited(playback.engine.take("memory_notes"), ends)
            notes = notes[np.isin(notes["kind"], REPLACING)]
            for when, start, size, *_ in notes[target.touches(notes["first"], notes["second"])]:
                latest.forget(int(when), int(start), int(size))
        if latest.times.min() >= stretch.time:
            break
        if progress:
            progress(done)
    return Contents(
        time,
        None if scope is None else reader.roster.scopes[scope].pid,
        target.start,
        (latest.data * latest.known).tobytes(),
        tuple(latest.known.tolist()),
        tuple(np.unique(latest.tids[latest.known]).tolist()),
    )


def _choose(
    reader: RecordingReader, targets: Sequence[Target], time: int
) -> tuple[Target, int | None]:
    """Prefer the traced program to other processes, and its own variable to a library's."""
    roster = reader.roster
    first = min(targets, key=lambda each: ".so" in each.module)
    twins = [
        t for t in targets if t != first and (t.module, t.scopes) == (first.module, first.scopes)
    ]
    if twins:
        addresses = " or ".join(f"{each.start:#x}:{each.size}" for each in (first, *twins[:4]))
        raise EmutraceError(f"{first.module} has several such variables: give {addresses}")
    if roster.machine and first.start >= KERNEL_HALF:
        return first, None
    program = roster.machine.program if roster.machine else min(roster.scopes)
    starts = reader.memory_facts.starts

    def rank(choice: tuple[Target, int]) -> tuple[int, ...]:
        target, scope = choice[0], roster.scopes[choice[1]]
        is_later = starts.get(scope.id, 0) > time
        return scope.process != program, scope.process, is_later, -scope.id, ".so" in target.module

    choices = ((t, s) for t in targets for s in t.scopes or roster.scopes if s in roster.scopes)
    target, scope = min(choices, key=rank)
    return target._replace(scopes=None), scope


def _lineage(reader: RecordingReader, scope: int | None, end: int) -> dict[int, int] | None:
    """Give the scopes whose accesses tell of this one's memory, and until when."""
    if scope is None:
        return None
    ends = {scope: end}
    while (fork := reader.memory_facts.forks.get(scope)) and fork[0] not in ends:
        scope, end = fork[0], min(end, fork[1] + 1)
        ends[scope] = end
    return ends


def _inherited(rows: NDArray[Any], ends: dict[int, int] | None) -> NDArray[Any]:
    if ends is None:
        return rows
    parts = ((rows["scope"] == scope) & (rows["time"] < end) for scope, end in ends.items())
    return np.asarray(rows[np.logical_or.reduce(list(parts))])
