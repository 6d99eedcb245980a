"""Decides which steps had happened at a time.

Each thread passes that time on a clock of its own, so it may name several moments. The answer is
for those threads that are most likely meant, and says what differs between their moments.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.memory.steps import NEVER, UNSEEN, Status, Steps, is_stamp
from emutrace.base.c import StepKind
from emutrace.format.reader import RecordingReader


class QueryTime(NamedTuple):
    time: int | None = None  # None for the end.
    tid: int | None = None  # The thread whose clock is meant.


class _ThreadPosition(NamedTuple):
    """Where one thread stood at the time."""

    stream: int
    position: int
    open: int
    close: int

    @classmethod
    def among(cls, own: Steps, time: int) -> "_ThreadPosition":
        past, stamps = own[own["time"] <= time], own[is_stamp(own)]
        opened = stamps["position"][stamps["time"] <= time].max(initial=UNSEEN)
        closed = stamps["position"][stamps["time"] > time].min(initial=NEVER)
        return cls(
            (past[-1] if len(past) else own[0])["stream"],
            past["position"].max(initial=own["position"].min() - 1),
            opened,
            opened if (stamps["time"] == time).any() else closed,
        )

    def statuses(self, steps: Steps) -> NDArray[Any]:
        by_stamps = np.where(steps["open"] >= self.close, Status.NOT_YET, Status.PERHAPS)
        by_stamps[steps["close"] <= self.open] = Status.DONE
        in_stream = np.where(steps["position"] <= self.position, Status.DONE, Status.NOT_YET)
        return np.where(steps["stream"] == self.stream, in_stream, by_stamps)


class Cut:
    def __init__(
        self, landmarks: Steps, time: int, tid: int | None, reader: RecordingReader
    ) -> None:
        """`landmarks` are those of the segment that holds the time."""
        self._time, self._witnesses = time, {}
        stamps, accesses = landmarks[is_stamp(landmarks)], landmarks[~is_stamp(landmarks)]
        # No step that surely comes after this position had happened.
        self.end = int(landmarks["position"][landmarks["time"] <= time].max(initial=UNSEEN))
        is_machine = bool(reader.process_table.machine)
        # Threads that take turns have one clock.
        for space in () if reader.takes_turns else np.unique(accesses["space"]).tolist():
            here = accesses[accesses["space"] == space]
            kin = stamps[np.isin(stamps["process_image"], here["process_image"])]
            tids = _likely_threads(here, kin, time, is_machine) if tid is None else [tid]
            owns = (landmarks[landmarks["tid"] == each] for each in tids)
            if found := [_ThreadPosition.among(own, time) for own in owns if len(own)]:
                self._witnesses[space] = found
                self.end = max(self.end, *(each.close for each in found))

    def apply(self, steps: Steps) -> None:
        """Set the status of steps of that segment. All in earlier ones had happened."""
        steps["status"] = np.where(steps["time"] <= self._time, Status.DONE, Status.NOT_YET)
        for space, witnesses in self._witnesses.items():
            is_here = steps["space"] == space
            views = [each.statuses(steps)[is_here] for each in witnesses]
            agree = np.all([each == views[0] for each in views], axis=0)
            steps["status"][is_here] = np.where(agree, views[0], Status.PERHAPS)


def _likely_threads(here: Steps, stamps: Steps, time: int, is_machine: bool) -> list[int]:
    """Prefer a thread that then touched the place, or made a syscall, to one that just ran."""
    makes_syscall = (stamps["time"] == time) & (stamps["kind"] == StepKind.STAMP)
    touches, is_about_to = here["time"] == time, here["time"] == time + 1
    for found in (here[touches], stamps[makes_syscall & (not is_machine)], here[is_about_to]):
        if len(found):
            return list(np.unique(found["tid"]).tolist())
    later = stamps[stamps["time"] > time]
    tids, firsts = np.unique(later["tid"], return_index=True)
    is_running = (later["kind"][firsts] == StepKind.STAMP) & (not is_machine)
    return list(tids[is_running & np.isin(tids, here["tid"])].tolist())
