"""Decides which steps had happened at a time.

Each thread passes that time on a clock of its own, so it may name several moments. The answer is
for those threads that are most likely meant, and says what differs between their moments.
"""

import numpy as np

from emutrace.analysis.steps import NEVER, UNSEEN, Status, Steps, is_stamp
from emutrace.replay.layouts import StepKind


def cut_at(steps: Steps, time: int, tid: int | None, is_machine: bool) -> None:
    """Set the status of the steps of the stretch that holds the time."""
    steps["status"] = np.where(steps["time"] <= time, Status.DONE, Status.NOT_YET)
    stamps = is_stamp(steps)
    if len(np.unique(steps["tid"])) < 2:
        return
    for space in np.unique(steps["space"][~stamps]).tolist():
        is_here = ~stamps & (steps["space"] == space)
        here = steps[is_here]
        is_kin = stamps & np.isin(steps["scope"], here["scope"])
        witnesses = [tid] if tid is not None else _witnesses(here, steps[is_kin], time, is_machine)
        views = [_as_seen_by(steps[steps["tid"] == each], here, time) for each in witnesses]
        if views := [each for each in views if each is not None]:
            agree = np.all([each == views[0] for each in views], axis=0)
            steps["status"][is_here] = np.where(agree, views[0], Status.PERHAPS)


def _witnesses(here: Steps, stamps: Steps, time: int, is_machine: bool) -> list[int]:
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


def _as_seen_by(own: Steps, here: Steps, time: int) -> Steps | None:
    past = own[own["time"] <= time]
    if not len(own):
        return None
    stream = (past[-1] if len(past) else own[0])["stream"]
    position = past["position"].max() if len(past) else own["position"].min() - 1
    stamps = own[is_stamp(own)]
    opened = stamps["position"][stamps["time"] <= time].max(initial=UNSEEN)
    closed = stamps["position"][stamps["time"] > time].min(initial=NEVER)
    if (stamps["time"] == time).any():
        closed = opened
    by_stamps = np.where(here["open"] >= closed, Status.NOT_YET, Status.PERHAPS)
    by_stamps[here["close"] <= opened] = Status.DONE
    in_stream = np.where(here["position"] <= position, Status.DONE, Status.NOT_YET)
    return np.where(here["stream"] == stream, in_stream, by_stamps)
