"""Finds the fewest switches under which a trial still ends in the same way.

plugins/user/schedule/plans.c says how a list of turns is followed. An empty one gives the *plain
order*: each thread runs until it blocks, and then the oldest that can.
"""

import re
from collections.abc import Callable, Sequence
from threading import Event, Timer
from typing import NamedTuple, TypeVar

from emutrace.base import c
from emutrace.hunt.isolated import IsolatedTrial, TrialRunner
from emutrace.user.schedule import Plan, Switch, open_turn
from emutrace.vm.run import Behaviour

MOST_TRIALS, MOST_SECONDS, LONE_STOPS = 400, 60, 16
COMPLAINT = re.compile(r"^.*(assert|panic|fatal|error|exception|fail).*", re.I | re.M)
NUMBER = re.compile(r"0x[0-9a-f]+|\d+")

Turns = tuple[Switch, ...]
T = TypeVar("T")


class Shrunk(NamedTuple):
    plan: Plan  # The seed's own, if no fixed list of its switches did the same.
    doubt: str | None = None


class OutOfTrials(Exception):
    pass


def switches_in(turns: Turns) -> int:
    return sum(each.is_chosen for each in turns)


def symptom(seen: Behaviour) -> tuple[object, ...]:
    """Equal for runs that end in the same way. Their first complaints may differ in numbers."""
    found = seen.has_failed and (COMPLAINT.search(seen.stderr) or COMPLAINT.search(seen.stdout))
    complaint = NUMBER.sub("", found[0]) if found else None
    return seen.outcome.exit_status, seen.outcome.deadlocked, seen.outcome.timed_out, complaint


class Experiments:
    """Tries other schedules of one trial, for a bounded number and time."""

    def __init__(self, runner: TrialRunner, plan: Plan, seen: Behaviour) -> None:
        self._runner, self.plan, self._symptom = runner, plan, symptom(seen)
        self._results: dict[Turns | None, Turns] = {}
        self._is_late = Event()
        self._timer = Timer(MOST_SECONDS, self._is_late.set)

    def __enter__(self) -> "Experiments":
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def repeats(self, fixed: Sequence[Switch] | None) -> Turns:
        """Give all the turns that were taken, if the run ends as the trial did."""
        turns = None if fixed is None else tuple(fixed)
        if turns not in self._results:
            trial = self._run(turns)
            is_same = symptom(trial.behaviour) == self._symptom
            self._results[turns] = tuple(trial.switches or ()) if is_same else ()
        return self._results[turns]

    def _run(self, turns: Turns | None) -> IsolatedTrial:
        try:
            if len(self._results) < MOST_TRIALS and not self._is_late.is_set():
                return self._runner.run(self.plan._replace(fixed=turns), self._is_late)
        except KeyboardInterrupt:
            if not self._is_late.is_set():
                raise
        raise OutOfTrials


def shrink(runner: TrialRunner, plan: Plan, seen: Behaviour) -> Shrunk:
    """`seen` is what a trial did under `plan`."""
    with Experiments(runner, plan, seen) as experiments:
        try:
            if experiments.repeats(()):
                return Shrunk(plan._replace(fixed=()))
            if (made := experiments.repeats(None)) and experiments.repeats(made):
                return _Shrinker(experiments, made).run()
            reason = f"it has over {c.MOST_SWITCHES - 1:,} switches or does not repeat"
        except OutOfTrials:
            reason = "its trials take too long"
    return Shrunk(plan, f"the schedule was not shrunk, since {reason}")


class _Shrinker:
    def __init__(self, experiments: Experiments, made: Turns) -> None:
        self._experiments, self._best = experiments, made
        self._turns = self._seeds_turns = experiments.repeats(made)

    def run(self) -> Shrunk:
        before, doubt = None, None
        try:
            while (count := self._switches(self._best)) not in (before, 1):
                before, self._turns = count, self._experiments.repeats(self._best)
                self._leave_out_threads()
                _leave_out(self._turns, self._keeps)
                self._join_turns()
                self._prefer_older_threads()
                self._try_stops_alone()
        except OutOfTrials:
            limits = f"{MOST_TRIALS} trials or {MOST_SECONDS} seconds"
            doubt = f"fewer switches may do: shrinking ends after {limits}"
        return Shrunk(self._experiments.plan._replace(fixed=self._best), doubt)

    def _switches(self, tried: Turns) -> int:
        return switches_in(self._experiments.repeats(tried))

    def _keeps(self, turns: Sequence[Switch]) -> bool:
        if not self._experiments.repeats(turns):
            return False
        self._turns = tuple(turns)
        self._best = min(self._turns, self._best, key=self._switches)
        return True

    def _leave_out_threads(self) -> None:
        turns = self._turns

        def keeps(threads: Sequence[int]) -> bool:
            kept = set(threads)
            return self._keeps([each for each in turns if each.from_ in kept])

        _leave_out(sorted({each.from_ for each in turns}), keeps)

    def _join_turns(self) -> None:
        """Leaving a turn out puts its work off. This brings the thread's next turn forward."""
        for index in reversed(range(len(self._turns))):
            head, turn, rest = self._turns[:index], self._turns[index], self._turns[index + 1 :]
            if turn.stall and self._keeps((*head, turn._replace(stall=0), *rest)):
                turn = turn._replace(stall=0)
            if not turn.is_forced:
                at = next((n for n, each in enumerate(rest) if each.from_ == turn.from_), len(rest))
                later = rest[at] if rest[at:] else open_turn(turn.from_)
                # Its point may lie on a path that it took only because of the turns between.
                for joined in (later, later._replace(visit=0)):
                    if self._keeps((*head, joined, *rest[:at], *rest[at + 1 :])):
                        break

    def _prefer_older_threads(self) -> None:
        """One that runs the same code may serve as well, and needs no switch to get its turn."""
        for thread in sorted({each.from_ for each in self._turns if not each.is_forced}):
            used = {each.from_ for each in self._turns}
            older = next((each for each in range(1, thread) if each not in used), None)
            if older:
                self._keeps(
                    [x._replace(from_=older) if x.from_ == thread else x for x in self._turns]
                )

    def _try_stops_alone(self) -> None:
        """Two threads that stop each other can often swap their parts."""
        for stop in [each for each in self._seeds_turns if not each.is_forced][-LONE_STOPS:]:
            if self._switches(self._best) > 1:
                self._keeps([stop])


def _leave_out(items: Sequence[T], keeps: Callable[[Sequence[T]], bool]) -> None:
    """Try without ever smaller pieces, from the end on."""
    size = len(items)
    while size > 1:
        size = (size + 1) // 2
        for end in range(len(items), 0, -size):
            if keeps(fewer := [*items[: max(end - size, 0)], *items[end:]]):
                items = fewer
