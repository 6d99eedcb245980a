"""Holds a failing run against one that is the same up to a switch, and does not fail so.

At that switch one thread is *delayed*. The other run shows what it was about to do, and the failing
one what the rest did meanwhile. Further trials let it do more and more of that before the switch,
until the failure is gone: the last thing that it did is the one that comes too late.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from emutrace.export.perfetto import FORKS
from emutrace.hunt.explain.cause import CauseEvent
from emutrace.hunt.explain.shrinking import Experiments, OutOfTrials, Turns
from emutrace.hunt.explain.touches import LOOK_BACK, Touch, TrialHistory, TurnSpan, by_place
from emutrace.user.schedule import Switch

# In instructions: how far to look after the switch, and into what the others did.
LOOK_AHEAD, LONGEST_DELAY = 200_000, 100_000_000
ENDS = "was about to end its process"


class TracedTrial(NamedTuple):
    history: TrialHistory
    turns: Turns


class Diagnosis(NamedTuple):
    tid: int  # The delayed thread.
    events: list[CauseEvent]
    summary: str | None = None  # None if no conflict was found.
    is_race: bool = False
    doubt: str | None = None
    is_programs: bool = False  # And not only inside a lock or the like.


class Contrast:
    def __init__(self, failing: TracedTrial, other: TracedTrial, experiments: Experiments) -> None:
        self._failing, self._other, self._experiments = failing, other, experiments
        ours, theirs = failing.history.spans, other.history.spans
        self._time = time = _parting(ours, theirs)
        turn = next((each for each in theirs if each.end > time), theirs[-1])
        self._turn = turn._replace(start=max(turn.start, time))  # Which the failing run put off.
        self._tid = tid = turn.tid
        self._was_running = any(each.tid == tid and each.end == time for each in ours)
        self._resumed = next((x for x in ours if x.tid == tid and x.end > time), None)
        self._until = self._resumed.start if self._resumed else ours[-1].end
        pairs = enumerate(zip(failing.turns, other.turns, strict=False))
        self._index = next((n for n, (a, b) in pairs if _end(a) != _end(b)), 0)

    def find(self) -> Diagnosis:
        failing, turn, time = self._failing.history, self._turn, self._time
        ahead = self._own(self._other.history, range(turn.start, turn.end)[:LOOK_AHEAD])
        behind = self._own(failing, self._times_before())
        places = {each.place for each in (*behind, *ahead)}
        others = by_place(failing.touches(range(time, self._until)[:LONGEST_DELAY], places))

        def rivals(touch: Touch) -> list[Touch]:
            return [each for each in others[touch.place] if each.conflicts(touch)]

        def matters(touch: Touch) -> bool:
            return any(touch.is_programs or each.is_programs for each in rivals(touch))

        if not (ahead := [each for each in ahead if rivals(each)]):
            return self._without_conflict()
        try:
            index, doubt = self._first_too_late(ahead), None
        except OutOfTrials:
            index, doubt = (
                0,
                f"no trial was left, so what thread {self._tid} did too late is a guess",
            )
        if index == len(ahead):
            return self._without_conflict()
        # After a lock, what counts is the data that it guards.
        late = next(filter(matters, ahead[index:]), ahead[index])
        earlier = [each for each in behind if matters(each)]
        was_read = any(each.place == late.place and not each.is_store for each in earlier)
        crashed = {x.tid for x in failing.recording.final_stacks() if x.took_fatal_signal}
        rival = max(rivals(late), key=lambda x: (x.tid in crashed, x.is_store == was_read, x.time))

        born = self._birth(rival.tid)
        pairs = [(x, y) for x in earlier if x.time > born for y in rivals(x) if y.tid == rival.tid]
        same = [(x, rival) for x, _ in pairs if x.place == late.place and x.bytes_ & late.bytes_]
        early = (same or (pairs if self._was_running else []))[-1:]
        shown = sorted({rival, *(each for pair in early for each in pair)})
        events = [failing.event(each.tid, each.time, failing.action(each)) for each in shown]
        events += [self._delay(), self._late_event(late)]
        if early and not matters(late):  # The words inside a lock or a condition say little.
            rival = early[0][1]
        summary = self._summary(early[0][0] if early else None, late, rival)
        return Diagnosis(
            self._tid, events, summary, bool(early), doubt, matters(late) or bool(early)
        )

    def _own(self, history: TrialHistory, times: range) -> list[Touch]:
        return [each for each in history.touches(times) if each.tid == self._tid]

    def _times_before(self) -> range:
        spans = self._failing.history.spans
        ends = [each.end for each in spans if each.tid == self._tid and each.end <= self._time]
        return range(ends[-1])[-LOOK_BACK:] if ends else range(0)

    def _birth(self, tid: int) -> int:
        """What was done before a thread's start can't be half done for it."""
        calls = self._failing.history.syscalls(range(self._time)[-LOOK_BACK:])
        return next((x.time for x in calls if x.name in FORKS and x.result == tid), 0)

    def _first_too_late(self, ahead: Sequence[Touch]) -> int:
        def mends(index: int) -> bool:
            return not self._experiments.repeats(self._with_switch_after(ahead[index]))

        low, high = 0, 0
        while high < len(ahead) and not mends(high):
            low, high = high + 1, 2 * high + 1
        return bisect_left(range(len(ahead)), True, low, min(high, len(ahead)), key=mends)

    def _with_switch_after(self, touch: Touch) -> Turns:
        ours, theirs, index = self._failing.turns, self._other.turns, self._index
        thread = next((x.from_ for x in theirs if x.tid == self._tid), theirs[-1].from_)
        if self._was_running:
            head, stall, rest = (
                (*ours[:index], ours[index]._replace(stall=0)),
                ours[index].stall,
                index + 1,
            )
        else:
            is_cut = theirs[index].instructions != ours[index].instructions
            head, stall, rest = theirs[: index + 1], 0, index + (not is_cut)
        done = max((each.instructions for each in head if each.from_ == thread), default=0)
        stop = Switch(done + touch.time - self._turn.start + 1, stall, thread, 0)
        return (*head, stop, *ours[rest:])

    def _delay(self) -> CauseEvent:
        failing, time = self._failing.history, self._time
        stall = self._failing.turns[self._index].stall
        meanwhile = f", while {stall / 1e6:.3g} ms passed" if stall else ""
        if self._was_running:
            event = self._other.history.event(self._tid, time, f"was stopped here{meanwhile}")
        elif self._times_before():
            event = failing.event(self._tid, time, f"was ready here, but did not run{meanwhile}")
        else:
            pid = self._other.history.pids[self._tid]
            event = CauseEvent(pid, self._tid, time, f"was ready, but did not start{meanwhile}", ())
        return replace(event, until=self._until)

    def _late_event(self, late: Touch) -> CauseEvent:
        failing, other, turn = self._failing.history, self._other.history, self._resumed
        for each in self._own(failing, range(turn.start, turn.end)[:LOOK_AHEAD]) if turn else ():
            if each[2:5] == late[2:5]:  # Its place, bytes and direction.
                return failing.event(each.tid, each.time, failing.action(each))
        event = other.event(
            late.tid, late.time, f"was about to {late.noun} {other.name(late).partition(' = ')[0]}"
        )
        return replace(event, time=None)

    def _summary(self, early: Touch | None, late: Touch, rival: Touch) -> str:
        failing = self._failing.history
        subject, tid = _subject(failing, rival), self._tid
        theirs, second = (
            f"thread {rival.tid} {rival.verb} {subject}",
            _subject(self._other.history, late),
        )
        if not early:
            is_same = second == subject and not late.call
            return f"{theirs} before thread {tid}'s {late.noun} of {'it' if is_same else second}"
        first = _subject(failing, early)
        ours = f"{early.noun} of {first} and its {late.noun} of {second}"
        if first == subject and not (late.is_programs or early.call):
            ours = f"{early.noun} of it and its use of {second.partition('+')[0]}"
        if first == second == subject and not late.call:
            ours = f"{early.noun} and its {'next ' * (early.noun == late.noun)}{late.noun}"
        return f"{theirs} between thread {tid}'s {ours}"

    def _without_conflict(self) -> Diagnosis:
        other, turn = self._other.history, self._turn
        pids, spans = self._failing.history.pids, self._failing.history.spans
        later = {pids[x.tid] for x in spans if x.end > self._time and x.tid != turn.tid}
        last_calls = other.syscalls(range(turn.end + 1)[-2:])
        if any(each.name == "exit_group" and each.pid in later for each in last_calls):
            event = other.event(turn.tid, turn.end - 1, ENDS)
            return Diagnosis(self._tid, [self._delay(), replace(event, time=None)])
        doubt = f"no variable or file shows why thread {self._tid} must be late"
        return Diagnosis(self._tid, [self._delay()], doubt=doubt)


def _parting(ours: Sequence[TurnSpan], theirs: Sequence[TurnSpan]) -> int:
    """Give the first time at which two runs have different threads."""
    for a, b in zip(ours, theirs, strict=False):
        if a != b:
            return min(a.end, b.end) if a[:2] == b[:2] else min(a.start, b.start)
    return min(ours[-1].end, theirs[-1].end)


def _subject(history: TrialHistory, touch: Touch) -> str:
    return touch.call.partition("(")[0] or history.name(touch)


def _end(turn: Switch) -> tuple[int, ...]:
    return *turn.end, turn.stall, turn.to
