"""Reads what touched a place, and how far each such step's order is known.

Threads' clocks say little of their order, but their stamps stand in the recording in their true
order. So a step lies between the `open` and the `close` stamp of its own stream, and surely comes
before another if it is earlier in the same stream, or closes before the other opens. Threads
that took turns are as one stream.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.memory.aliases import SHARED, View
from emutrace.analysis.memory.places import filter_for
from emutrace.analysis.memory.values import is_by_syscall
from emutrace.base.c import MemoryStep, StepKind
from emutrace.engine.observers.memory_steps import MemorySteps
from emutrace.engine.playback import Playback
from emutrace.format.reader import RecordingReader, Segment

Steps = NDArray[Any]

UNSEEN, NEVER = -(2**62), 2**62  # As the position of a stamp.
LOOK_AHEAD = 64  # The batches of a playback that follow the time in question.
MOST_AHEAD = 1 << 23
ROWS_AT_ONCE = 1 << 16
MOST_REPLAYED = 1 << 20  # Rows. A replay's segment was not cut to hold a bounded number.


class Status(IntEnum):
    """Whether a step had happened at the time in question."""

    DONE = 0
    PERHAPS = 1
    NOT_YET = 2


STEP = np.dtype(
    [
        *((name, MemoryStep.dtype[name]) for name in MemoryStep.dtype.names or ()),
        *((name, "i8") for name in ("position", "open", "close", "space", "pool")),
        *(("at", "u8"), ("span", "u8")),  # The bytes of the place that it touched, in its space.
        ("skipped", "u1"),  # The bytes of `value` before those.
        *((name, "u4") for name in ("first_frame", "depth")),
        ("status", "u1"),
        ("unordered", "?"),  # With another stream's write of the same bytes.
    ]
)


def is_write(steps: Steps) -> NDArray[np.bool_]:
    return np.isin(steps["kind"], (StepKind.STORE, StepKind.REPLACES, StepKind.UNKNOWN))


def is_stamp(steps: Steps) -> NDArray[np.bool_]:
    return np.isin(steps["kind"], (StepKind.STAMP, StepKind.IDLE_STAMP))


def _as_steps(rows: NDArray[Any], positions: NDArray[Any]) -> Steps:
    steps = np.zeros(len(rows), STEP)
    steps[list(rows.dtype.names or ())], steps["position"] = rows, positions
    return steps


class _PlayedSteps(NamedTuple):
    """What one batch of a playback gave."""

    rows: NDArray[Any]
    stacks: NDArray[Any]  # Those of its writes.
    frames: NDArray[Any]


class StepReader:
    """Takes segments from the last to the first, and gives each in slices from its end."""

    def __init__(self, reader: RecordingReader, views: Sequence[View], loads: bool) -> None:
        self._reader, self._views = reader, views
        self._filter = filter_for([each.target for each in views], not loads)
        self._time: int | None = None
        self._slices: deque[_PlayedSteps] = deque()
        self._segment = Segment(None, [])
        self._dropped = 0  # The first slices of the segment, which must be played again.
        self._position = 0  # That of the oldest row that was read. It counts down.
        self._firsts: dict[int, tuple[int, bool]] = {}  # By stream: a stamp, and if it ends work.
        self._frames: dict[int, NDArray[Any]] = {}

    @property
    def has_more(self) -> bool:
        return bool(self._slices or self._dropped)

    @property
    def horizon(self) -> int:
        """No step that is still to be read closes after this."""
        return max((at for at, was_busy in self._firsts.values() if was_busy), default=UNSEEN)

    def load(self, segment: Segment, time: int | None) -> None:
        """With a time, stop some way after it."""
        self._segment, self._time = segment, time
        self._load(None)

    def _load(self, count: int | None) -> None:
        self._dropped = rows = 0
        for played in islice(self._play(self._segment, self._time), count):
            while self._reader.executes_again and rows > MOST_REPLAYED:
                rows -= len(self._slices.popleft().rows)
                self._dropped += 1
            self._slices.append(played)
            rows += len(played.rows)

    def landmarks(self, time: int) -> Steps:
        """Give the loaded stamps, what lies at the time, and each thread's last steps up to it."""
        position, found = self._position - sum(len(each.rows) for each in self._slices), []
        for rows, *_ in self._slices:
            is_kept = is_stamp(rows) | (rows["time"] == time) | (rows["time"] == time + 1)
            for chosen in (rows["time"] <= time, rows["size"] > 0):
                indexes = np.flatnonzero(chosen)
                tids = rows["tid"][indexes]
                is_kept[indexes[np.append(tids[1:] != tids[:-1], True)[: len(tids)]]] = True
            found.append(
                self._in_views(_as_steps(rows[is_kept], position + np.flatnonzero(is_kept)))
            )
            position += len(rows)
        return np.concatenate(found)

    def read(self, later: Steps, end: int) -> Steps:
        """Give some more steps, oldest first, and fill in what `later` ones lacked. Far past the
        position `end`, only stamps matter."""
        parts, count = [], 0
        if not self._slices:
            self._load(self._dropped)
        while self._slices and count < max(ROWS_AT_ONCE, len(later)):
            parts.append(self._take_slice(end + ROWS_AT_ONCE))
            count += len(parts[-1])
        steps = np.concatenate(parts[::-1])
        if self._reader.takes_turns:
            steps = steps[~is_stamp(steps)]
            steps["stream"] = 0
            steps["open"], steps["close"] = steps["position"], steps["position"] + 1
            return steps
        order = np.argsort(steps["stream"], kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(steps["stream"][order])) + 1):
            if len(own):
                self._bracket(steps, own, later)
        # A syscall's writes are recorded after the stamp of its return.
        order = np.argsort(np.minimum(steps["position"], steps["close"]), kind="stable")
        return steps[order[~is_stamp(steps)[order]]]

    def take_frames(self, waiting: Steps) -> dict[int, NDArray[Any]]:
        """Give the frames of the writes so far, and keep only those of the waiting ones."""
        frames = self._frames
        self._frames = {pool: frames[pool] for pool in np.unique(waiting["pool"]).tolist()}
        return frames

    def _take_slice(self, end: int) -> Steps:
        rows, stacks, frames = self._slices.pop()
        self._position -= len(rows)
        if self._position > end:
            stamps = np.flatnonzero(is_stamp(rows))
            return _as_steps(rows[stamps], self._position + stamps)
        steps, writes = _as_steps(rows, self._position + np.arange(len(rows))), is_write(rows)
        steps["first_frame"][writes], steps["depth"][writes] = stacks["first"], stacks["depth"]
        steps["pool"] = self._position
        if len(rows):
            self._frames[self._position] = frames
        return self._without_repeats(self._in_views(steps))

    def _bracket(self, steps: Steps, own: NDArray[np.intp], later: Steps) -> None:
        stream, kinds = int(steps["stream"][own[0]]), steps["kind"][own]
        at = steps["position"][own]
        stamps = np.isin(kinds, (StepKind.STAMP, StepKind.IDLE_STAMP))
        before = np.maximum.accumulate(np.where(stamps, at, UNSEEN))
        entry = np.maximum.accumulate(np.where(kinds == StepKind.STAMP, at, UNSEEN))
        next_stamp = self._firsts.get(stream, (NEVER,))[0]
        after = np.minimum.accumulate(np.where(stamps, at, next_stamp)[::-1])[::-1]
        steps["open"][own] = np.where(self._waits(steps["syscall"][own]), entry, before)
        has_returned = self._waits(steps["syscall"][own]) & (before != entry)
        steps["close"][own] = np.where(has_returned, before, after)

        waiting = np.flatnonzero((later["stream"] == stream) & (later["open"] == UNSEEN))
        waits = self._waits(later["syscall"][waiting])
        later["open"][waiting] = np.where(waits, entry[-1], before[-1])
        was_busy = kinds[0] != StepKind.IDLE_STAMP
        self._firsts[stream] = int(after[0]), bool(was_busy)

    def _waits(self, syscalls: NDArray[Any]) -> NDArray[np.bool_]:
        """Under `run`, a syscall may have written at any moment since it began."""
        return is_by_syscall(syscalls) & (self._reader.process_table.machine is None)

    def _play(self, segment: Segment, time: int | None) -> Iterator[_PlayedSteps]:
        playback = Playback(self._reader, segment=segment)
        playback.access_filter = self._filter
        engine, steps = playback.engine, MemorySteps(playback.engine)
        ahead = rows_ahead = 0
        for _ in playback.batches():
            rows, stacks, frames = steps.take()
            yield _PlayedSteps(rows, stacks, frames)
            if time is None:
                continue
            # A thread whose clock is ahead may yet do what came before another's moment.
            ahead, rows_ahead = ahead + 1, rows_ahead + len(rows)
            if engine.totals().time <= time or (rows["time"] <= time).any():
                ahead = rows_ahead = 0
            if rows_ahead > MOST_AHEAD or (ahead > LOOK_AHEAD and engine.totals().floor > time):
                return

    def _in_views(self, steps: Steps) -> Steps:
        is_range = steps["size"] == 0
        starts, sizes = steps["address"], np.where(is_range, steps["value"], steps["size"])
        is_kept = is_stamp(steps)
        for target, first, space, since, until in self._views:
            fits = ~is_kept & target.touches(starts, sizes)
            fits &= (steps["time"] >= since) & (steps["time"] < until)
            if target.process_images is not None:
                fits &= np.isin(steps["process_image"], [*target.process_images])
            if space == SHARED:  # It outlives a mapping.
                fits &= ~is_range | (sizes == np.iinfo(np.uint64).max)
            low = np.maximum(starts[fits], np.uint64(target.start))
            skipped, offset = low - starts[fits], low - np.uint64(target.start)
            steps["at"][fits], steps["skipped"][fits] = offset + np.uint64(first), skipped
            steps["span"][fits] = np.minimum(sizes[fits] - skipped, np.uint64(target.size) - offset)
            steps["space"][fits] = steps["process_image"][fits] if space is None else space
            is_kept |= fits
        return np.asarray(steps[is_kept])

    def _without_repeats(self, steps: Steps) -> Steps:
        """Drop a spinning thread's loads. And newer QEMUs tell of an atomic update's load only
        when its store is done, so it seems to have loaded what it stored."""
        same = ["stream", "address", "size", "value", "has_value", "process_image"]
        before, after, is_kept = steps[:-1], steps[1:], np.ones(len(steps), bool)
        repeats = (before["kind"] == StepKind.LOAD) & (before[same] == after[same])
        is_update = (after["kind"] == StepKind.STORE) & (before["time"] == after["time"])
        is_kept[:-1] &= ~(repeats & is_update)
        is_kept[1:] &= ~(repeats & (after["kind"] == StepKind.LOAD) & (after["time"] != self._time))
        return np.asarray(steps[is_kept])
