"""Finds the first reason to stop on a way through the recording."""

from typing import NamedTuple

import numpy as np

from emutrace.replay.gdb.target import Motion, Stop
from emutrace.replay.programs.debug.timeline import ImageTimeline, Stretch, after, is_among
from emutrace.replay.programs.debug.watches import Watches
from emutrace.replay.programs.execution import Place


class Halt(NamedTuple):
    place: Place
    stop: Stop


class Stops:
    def __init__(self, timeline: ImageTimeline, watches: Watches, stops_after_access: bool) -> None:
        self._timeline, self._watches, self._stops_after = timeline, watches, stops_after_access
        # gdb never removes the breakpoints of a library that was unloaded. If one is hit, it goes
        # on without a step.
        self.last_breakpoint: Place | None = None

    def first(self, motion: Motion, start: Place, end: Place, tid: int | None) -> Halt | None:
        """Look at the threads that `tid` stands for, as in `is_among`."""
        is_forward = motion.is_forward
        low, high = (start, end) if is_forward else (end, start)
        for stretch, span in self._timeline.between(low, after(high), is_forward):
            if motion.is_interrupted():
                return self._halt(stretch, span[0 if is_forward else -1], "interrupt")
            # Both ends count, and one that is in another stretch lies just outside this one.
            first = span[0] if low.chunk == stretch.number else -1
            last = span[-1] if high.chunk == stretch.number else len(stretch)
            found = self._in_path(motion, stretch, first, last, tid)
            if found:
                moment = stretch.moment_of(found.place)
                first, last = (first, moment) if is_forward else (moment, last)
            if found := self._watched(motion, stretch, first, last, tid) or found:
                return found
        return None

    def _in_path(
        self, motion: Motion, stretch: Stretch, first: int, last: int, tid: int | None
    ) -> Halt | None:
        """Going forwards, the next instruction may already be the one."""
        span = range(max(first, 0), min(last + motion.is_forward, len(stretch)))
        signal = reached = None
        if motion.is_forward:
            signal = stretch.signal_in(range(first + 1, span.stop), tid, motion.passed_signals)
            span = span if signal is None else range(span.start, signal)
        if span and motion.is_forward and stretch.place_of(span[0]) == self.last_breakpoint:
            span = span[1:]
        if motion.stepped is None or motion.stepped != tid:
            whose = tid if motion.stepped is None or tid else -motion.stepped
            reached = stretch.reaching(
                span, whose, frozenset(motion.breakpoints), motion.is_forward
            )
        if reached is not None:
            return self._halt(stretch, reached, "breakpoint")
        return None if signal is None else self._halt(stretch, signal, "signal")

    def _watched(
        self, motion: Motion, stretch: Stretch, first: int, last: int, tid: int | None
    ) -> Halt | None:
        """gdb expects to be past an access, or else it takes the last step itself."""
        points, is_forward = tuple(dict.fromkeys(motion.watchpoints)), motion.is_forward
        span = range(max(first - 1, 0), last if points else 0)
        for piece in self._watches.pieces(span, is_forward):
            before, later, tids, indices = self._watches.touches(points, stretch.number, piece)
            runners = stretch.tids_at(before)
            if is_forward == self._stops_after:
                moments, fits = later, (first < later) & (later <= last)
            else:
                # What a syscall writes as it wakes up follows an instruction of another thread.
                moments = np.where(is_forward & (tids != runners), later, before)
                fits = (first <= moments) & (moments < last)
            tids = np.where(is_forward & (tids > 0), tids, runners)
            if len(found := np.flatnonzero(fits & is_among(tids, tid))):
                row = found[0 if is_forward else -1]
                place = self._timeline.place_in(stretch, int(moments[row]))
                return Halt(place, Stop(int(tids[row]), points[indices[row]]))
            if motion.is_interrupted():
                return self._halt(stretch, min(max(piece, first, 0), last - 1), "interrupt")
        return None

    def _halt(self, stretch: Stretch, moment: int, cause: str) -> Halt:
        place = stretch.place_of(moment)
        signal = self._timeline.signal_of(place) if cause == "signal" else 0
        return Halt(place, Stop(self._timeline.tid_of(place), cause, signal))
