"""Pairs the threads of two runs, and walks a pair's ways together until they part."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.base.c import PathStep
from emutrace.compare.own_code import OwnCode
from emutrace.compare.survey import RunPaths, ThreadPath
from emutrace.compare.sync_points import SyncPoints
from emutrace.engine.engine import END_OF_TIME, Rows
from emutrace.engine.observers.paths import Paths
from emutrace.engine.observers.thread_ends import ThreadEnds
from emutrace.engine.playback import Playback

Event = Any  # One struct path_step.
BATCH = 1 << 12


@dataclass(frozen=True)
class FirstDifference:
    """For each side: the last step that both took, and the next. None is a way's start or end."""

    last: tuple[Event | None, Event | None]
    next: tuple[Event | None, Event | None]


def unequal_pairs(a: RunPaths, b: RunPaths) -> list[tuple[ThreadPath, ThreadPath]]:
    """Threads have no identity across runs but their work, their first function and their order."""
    left: list[list[ThreadPath]] = [[], []]
    groups = defaultdict[str, tuple[list[ThreadPath], list[ThreadPath]]](lambda: ([], []))
    for side, (survey, strands) in enumerate(zip((a, b), _without_twins(a, b), strict=True)):
        for each in strands:
            groups[_first_function(survey, each)][side].append(each)
    pairs: list[tuple[ThreadPath, ThreadPath]] = []
    for ours, theirs in groups.values():
        # The workers of a pool may share out the same jobs in any way.
        is_pool = min(len(ours), len(theirs)) > 1
        if not (is_pool and (sum(e.sum for e in ours) - sum(e.sum for e in theirs)) % 2**64 == 0):
            pairs += zip(ours, theirs, strict=False)
            left[0] += ours[len(theirs) :]
            left[1] += theirs[len(ours) :]
    if any(survey.strands[0] in rest for survey, rest in zip((a, b), left, strict=True) if rest):
        pairs += zip(left[0][:1], left[1][:1], strict=False)  # The programs start differently.
    return sorted(pairs, key=lambda pair: pair[0].start)


def sure_pairs(a: RunPaths, b: RunPaths) -> list[tuple[ThreadPath, ThreadPath]]:
    """The threads that are each the only one of their run to start in their function."""
    groups = defaultdict[str, tuple[list[ThreadPath], list[ThreadPath]]](lambda: ([], []))
    for side, survey in enumerate((a, b)):
        for each in survey.strands:
            groups[_first_function(survey, each)][side].append(each)
    return [
        (ours[0], theirs[0]) for ours, theirs in groups.values() if len(ours) == len(theirs) == 1
    ]


def _first_function(survey: RunPaths, strand: ThreadPath) -> str:
    function = survey.own.blocks["function"][strand.first_block]
    return str(survey.own.names[function]) if survey.own.code.functions[function].name else ""


def _without_twins(a: RunPaths, b: RunPaths) -> tuple[list[ThreadPath], list[ThreadPath]]:
    waiting = defaultdict[tuple[int, int, bool], list[ThreadPath]](list)
    for each in reversed(b.strands):
        waiting[each.hash, each.keys, each.crashed].append(each)
    ours, twins = [], set()
    for each in a.strands:
        if found := waiting[each.hash, each.keys, each.crashed]:
            twins.add(found.pop())
        else:
            ours.append(each)
    return ours, [each for each in b.strands if each not in twins]


def follow(
    own: OwnCode, marks: SyncPoints, strand: ThreadPath, start: int, until: int = END_OF_TIME
) -> Iterator[tuple[Rows, Rows | None]]:
    """Give a strand's steps in batches, from the time `start` up to the block at `until`. With the
    last comes its stack at that point."""
    playback = Playback(own.reader, segment=own.reader.seek(start))
    engine, thread = playback.engine, (strand.process_image, strand.tid)
    paths, thread_ends = Paths(engine, marks.marks, marks.keys, thread, until), ThreadEnds(engine)
    for _ in playback.batches():
        events = paths.take_steps()
        has_arrived = len(events) and events["time"][-1] >= until
        if has_arrived:
            engine.finish()
        paths.take_summaries()
        ends, stacks = thread_ends.take()
        ends = ends[(ends["process_image"] == strand.process_image) & (ends["tid"] == strand.tid)]
        stack = stacks[ends["stack"][-1] :][: ends["stack_depth"][-1]] if len(ends) else None
        yield events[np.searchsorted(events["time"], np.uint64(start)) :], stack
        if has_arrived or (ends["end"] >= strand.end).any():
            return


def _steps(survey: RunPaths, marks: SyncPoints, strand: ThreadPath) -> Iterator[NDArray[Any]]:
    """Replay only if those that the survey kept are not enough."""
    kept = survey.first_steps
    kept = kept[(kept["process_image"] == strand.process_image) & (kept["tid"] == strand.tid)]
    yield (kept := kept[(kept["time"] >= strand.start) & (kept["time"] <= strand.end)])
    if (skipped := len(kept)) < strand.keys:
        for events, _ in follow(survey.own, marks, strand, strand.start):
            yield events[skipped:]
            skipped = max(0, skipped - len(events))


def find_fork(
    surveys: Sequence[RunPaths],
    marks: list[SyncPoints],
    strands: tuple[ThreadPath, ThreadPath],
    slack: int,
    deadline: int,
    may_be_stuck: Sequence[bool],
) -> FirstDifference | None:
    """Steps that come in another order are no fork if the sides agree again within `slack` steps.

    Gives None too if the first side passes the time `deadline`.
    """
    streams = list(map(_steps, surveys, marks, strands))
    held = [np.empty(0, PathStep.dtype)] * 2
    last: tuple[Event | None, Event | None] = (None, None)
    suspect: FirstDifference | None = None
    while True:
        held = [_topped_up(*each, slack + BATCH) for each in zip(held, streams, strict=True)]
        count = min(map(len, held))
        agreed = _agreeing(held[0]["key"][:count], held[1]["key"][:count], slack)
        if agreed:
            # One call from two different lines may be two lines that a compiler has merged. But
            # if the ways fork just after it, that is where they really did.
            sure = _up_to_last_of_one_site(marks, held, agreed)
            if sure:
                last, suspect = (held[0][sure - 1].copy(), held[1][sure - 1].copy()), None
            if sure < agreed and not suspect:
                suspect = FirstDifference(last, (held[0][sure].copy(), held[1][sure].copy()))
            held = [each[agreed:] for each in held]
            if held[0][:1]["time"].sum() > deadline:
                return None
        if count - agreed >= slack or count < slack + BATCH:
            held = [_topped_up(*each, 1) for each in zip(held, streams, strict=True)]
            ours, theirs = (each[0] if len(each) else None for each in held)
            is_same = ours is None and theirs is None and strands[0].crashed == strands[1].crashed
            if is_same or not _is_by_choice(strands, (ours, theirs), may_be_stuck):
                return None
            return suspect or FirstDifference(last, (ours, theirs))


def _is_by_choice(
    strands: tuple[ThreadPath, ThreadPath], steps: tuple[Event, Event], may_be_stuck: Sequence[bool]
) -> bool:
    """A way that merely stops, where its thread was cut short, has not forked."""
    return all(
        step is not None or strand.has_finished or (is_stuck and strand.syscall)
        for strand, step, is_stuck in zip(strands, steps, may_be_stuck, strict=True)
    )


def _up_to_last_of_one_site(marks: list[SyncPoints], held: list[NDArray[Any]], count: int) -> int:
    """Leave out the last steps, while they are one call but come from different lines."""

    def site(side: int, step: Event) -> int:
        sites = marks[side].sites
        is_known = sites is not None and step["is_arrival"] and step["source"] < len(sites)
        return int(sites[step["source"]]) if is_known and sites is not None else 0

    while count:
        ours, theirs = held[0][count - 1], held[1][count - 1]
        lines = {site(0, ours), site(1, theirs)}
        if ours["key"] != theirs["key"] or 0 in lines or len(lines) == 1:
            break
        count -= 1
    return count


def _topped_up(held: NDArray[Any], stream: Iterator[NDArray[Any]], count: int) -> NDArray[Any]:
    parts, size = [held], len(held)
    while size < count and (more := next(stream, None)) is not None:
        parts.append(more)
        size += len(more)
    if len(parts) == 1:
        return held
    # NumPy copies records field by field, and plain bytes much faster.
    return np.concatenate([each.view(np.uint8) for each in parts]).view(PathStep.dtype)


def _agreeing(ours: NDArray[np.uint64], theirs: NDArray[np.uint64], slack: int) -> int:
    """Sums of keys are equal wherever both sides have taken the same steps, in any order."""
    if np.array_equal(ours, theirs):
        return len(ours)
    level = np.flatnonzero(np.append(True, np.cumsum(ours - theirs) == 0))
    gaps = np.flatnonzero(np.diff(level) > slack)
    return int(level[gaps[0] if len(gaps) else -1])
