"""Puts together the cause of a failure, from its shrunk schedule and the recording of that."""

import tempfile
from collections.abc import Iterator

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base import c
from emutrace.base.errors import EmutraceError
from emutrace.base.text import signal_name
from emutrace.hunt.explain.cause import Cause, CauseEvent, Kind
from emutrace.hunt.explain.conflicts import ENDS, Contrast, Diagnosis, TracedTrial
from emutrace.hunt.explain.deadlocks import deadlock_of
from emutrace.hunt.explain.shrinking import Experiments, Shrunk, Turns, shrink, switches_in, symptom
from emutrace.hunt.explain.touches import TrialHistory
from emutrace.hunt.isolated import IsolatedTrial, TrialRunner
from emutrace.hunt.search import Trial
from emutrace.user.schedule import Plan, open_turn
from emutrace.vm.run import Behaviour

MOST_EXPLAINED = 3  # Each switch takes a recording.
UNKNOWN = "what the threads contend for was not found"


def explain(
    runner: TrialRunner,
    shrunk: Shrunk,
    recording: RecordedRun,
    trial: IsolatedTrial,
    passing: Trial | None,
) -> Cause | None:
    """Give None if the failure needs no switch, and no order of threads is known to avoid it."""
    failing, seen = (
        TracedTrial(TrialHistory(recording), tuple(trial.switches or ())),
        trial.behaviour,
    )
    switches = switches_in(failing.turns)
    if shrunk.plan.fixed is None:
        switches = (len(failing.turns) or c.MOST_SWITCHES) - 1
    if not (switches or passing or seen.outcome.deadlocked):
        return None
    deadlock, findings, doubts = None, list[Diagnosis](), [shrunk.doubt]
    try:
        deadlock = deadlock_of(failing.history) if seen.outcome.deadlocked else None
        if shrunk.plan.fixed is not None and not (deadlock and deadlock.has_cycle):
            plans = [*_without_a_switch(shrunk.plan, failing.turns)]
            if passing and not plans:
                plans = [shrink(runner, runner.plan(passing.seed), passing.behaviour).plan]
            findings = _needed([*_findings(runner, shrunk.plan, failing, seen, plans)])
            if switches > len(plans):
                doubts.append(f"only the last {len(plans)} switches were looked at")
    except EmutraceError as error:  # The hunt's own result stands without it.
        doubts.append(f"the failure could not be looked into: {error}")
    best = max(
        findings,
        key=lambda x: (x.is_race, x.is_programs, bool(x.summary)),
        default=Diagnosis(0, []),
    )
    kind: Kind = "deadlock" if seen.outcome.deadlocked else "race" if best.is_race else "order"
    summaries = (deadlock and deadlock.summary, best.summary)
    takings = deadlock.takings if deadlock else []
    events = _in_order([*(x for each in findings for x in each.events), *takings])
    endings = deadlock.waits if deadlock else _crash(failing.history)
    if any(x.function.startswith("_PyEval_EvalFrame") for each in events for x in each.frames):
        doubts.append("these are the interpreter's accesses, which need not be the script's bug")
    return Cause(
        kind,
        switches,
        (*events, *endings),
        "; ".join(filter(None, summaries)) or UNKNOWN,
        tuple(dict.fromkeys(filter(None, [*doubts, *(each.doubt for each in findings)]))),
    )


def _without_a_switch(plan: Plan, turns: Turns) -> Iterator[Plan]:
    """Each goes on in the plain order from there."""
    chosen = [index for index, each in enumerate(turns) if each.is_chosen]
    for index in reversed(chosen[-MOST_EXPLAINED:]):
        yield plan._replace(fixed=(*turns[:index], open_turn(turns[index].from_)))


def _findings(
    runner: TrialRunner, plan: Plan, failing: TracedTrial, seen: Behaviour, others: list[Plan]
) -> Iterator[Diagnosis]:
    with (
        tempfile.TemporaryDirectory(prefix="emutrace-") as folder,
        Experiments(runner, plan, seen) as experiments,
    ):
        for number, each in enumerate(others):
            result, trial = runner.record(each, f"{folder}/{number}")
            if symptom(trial.behaviour) != symptom(seen) and trial.switches is not None:
                other = TracedTrial(TrialHistory(result.recording), tuple(trial.switches))
                yield Contrast(failing, other, experiments).find()


def _needed(findings: list[Diagnosis]) -> list[Diagnosis]:
    """Once the program's own conflict is known, the other switches only set the scene."""
    understood = {each.tid for each in findings if each.is_programs}
    return [
        each
        if each.is_programs or not understood
        else Diagnosis(each.tid, [x for x in each.events if x.until or x.action == ENDS])
        for each in findings
        if each.is_programs or each.tid not in understood
    ]


def _crash(history: TrialHistory) -> list[CauseEvent]:
    return [
        CauseEvent(
            each.pid,
            each.tid,
            max(span.end for span in history.spans if span.tid == each.tid) - 1,
            f"took {signal_name(each.signal) if each.signal else 'a fatal signal'}",
            each.frames,
        )
        for each in history.recording.final_stacks()[:1]
        if each.took_fatal_signal
    ]


def _in_order(events: list[CauseEvent]) -> tuple[CauseEvent, ...]:
    """What a thread was about to do follows its delay, which comes before all else of that time."""
    keys: dict[CauseEvent, tuple[int, int]] = {}
    delayed_at = 0
    for each in events:
        if each.time is None:
            keys[each] = delayed_at, 1
        else:
            delayed_at = each.time if each.until else delayed_at
            keys[each] = each.time, 0 if each.until else 2
    return tuple(sorted(keys, key=keys.__getitem__))
