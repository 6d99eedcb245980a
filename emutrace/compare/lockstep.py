"""Pairs the threads of two runs, and walks a pair's paths together until they diverge."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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

Step = Any  # One struct path_step.
BATCH = 1 << 12


@dataclass(frozen=True)
class FirstDifference:
    """For each side: the last step that both took, and the next. None is a path's start or end."""

    last: tuple[Step | None, Step | None]
    next: tuple[Step | None, Step | None]


def unequal_pairs(a: RunPaths, b: RunPaths) -> list[tuple[ThreadPath, ThreadPath]]:
    """Threads have no identity across runs but their work, their first function and their order."""
    left: list[list[ThreadPath]] = [[], []]
    pairs: list[tuple[ThreadPath, ThreadPath]] = []
    for ours, theirs in _by_first_function((a, b), _without_twins(a, b)):
        # The workers of a pool may share out the same jobs in any way.
        is_pool = min(len(ours), len(theirs)) > 1
        if not (is_pool and (sum(e.sum for e in ours) - sum(e.sum for e in theirs)) % 2**64 == 0):
            pairs += zip(ours, theirs, strict=False)
            left[0] += ours[len(theirs) :]
            left[1] += theirs[len(ours) :]
    if any(survey.threads[0] in rest for survey, rest in zip((a, b), left, strict=True) if rest):
        pairs += zip(left[0][:1], left[1][:1], strict=False)  # The programs start differently.
    return sorted(pairs, key=lambda pair: pair[0].start)


def sure_pairs(a: RunPaths, b: RunPaths) -> list[tuple[ThreadPath, ThreadPath]]:
    """The threads that are each the only one of their run to start in their function."""
    groups = _by_first_function((a, b), (a.threads, b.threads))
    return [(ours[0], theirs[0]) for ours, theirs in groups if len(ours) == len(theirs) == 1]


def _by_first_function(
    surveys: Sequence[RunPaths], threads: Sequence[list[ThreadPath]]
) -> Iterable[list[list[ThreadPath]]]:
    groups = defaultdict[str, list[list[ThreadPath]]](lambda: [[], []])
    for side, own in enumerate(each.own for each in surveys):
        for each in threads[side]:
            function = own.blocks["function"][each.first_block]
            groups[own.names[function] if own.code.functions[function].name else ""][side].append(
                each
            )
    return groups.values()


def _without_twins(a: RunPaths, b: RunPaths) -> tuple[list[ThreadPath], list[ThreadPath]]:
    waiting = defaultdict[tuple[int, int, bool], list[ThreadPath]](list)
    for each in reversed(b.threads):
        waiting[each.hash, each.keys, each.crashed].append(each)
    ours, twins = [], set()
    for each in a.threads:
        if found := waiting[each.hash, each.keys, each.crashed]:
            twins.add(found.pop())
        else:
            ours.append(each)
    return ours, [each for each in b.threads if each not in twins]


def follow(
    own: OwnCode, points: SyncPoints, thread: ThreadPath, start: int, until: int = END_OF_TIME
) -> Iterator[tuple[Rows, Rows | None]]:
    """Give a thread's steps in batches, from the time `start` up to the block at `until`. With the
    last comes its stack at that point."""
    playback = Playback(own.reader, segment=own.reader.seek(start))
    engine, key = playback.engine, (thread.process_image, thread.tid)
    paths, thread_ends = Paths(engine, points.by_block, points.keys, key, until), ThreadEnds(engine)
    for _ in playback.batches():
        steps = paths.take_steps()
        has_arrived = len(steps) and steps["time"][-1] >= until
        if has_arrived:
            engine.finish()
        paths.take_summaries()
        ends, stacks = thread_ends.take()
        ends = ends[(ends["process_image"] == thread.process_image) & (ends["tid"] == thread.tid)]
        stack = stacks[ends["first"][-1] :][: ends["depth"][-1]] if len(ends) else None
        yield steps[np.searchsorted(steps["time"], np.uint64(start)) :], stack
        if has_arrived or (ends["end"] >= thread.end).any():
            return


def _steps(survey: RunPaths, points: SyncPoints, thread: ThreadPath) -> Iterator[NDArray[Any]]:
    """Play again only if those that the survey kept are not enough."""
    kept = survey.first_steps
    kept = kept[(kept["process_image"] == thread.process_image) & (kept["tid"] == thread.tid)]
    yield (kept := kept[(kept["time"] >= thread.start) & (kept["time"] <= thread.end)])
    if (skipped := len(kept)) < thread.keys:
        for steps, _ in follow(survey.own, points, thread, thread.start):
            yield steps[skipped:]
            skipped = max(0, skipped - len(steps))


def find_difference(
    surveys: Sequence[RunPaths],
    points: list[SyncPoints],
    threads: tuple[ThreadPath, ThreadPath],
    slack: int,
    deadline: int,
    may_be_stuck: Sequence[bool],
) -> FirstDifference | None:
    """Another order of steps is no difference if the sides agree again within `slack` steps.

    Gives None too if the first side passes the time `deadline`.
    """
    streams = list(map(_steps, surveys, points, threads))
    held = [np.empty(0, PathStep.dtype)] * 2
    last: tuple[Step | None, Step | None] = (None, None)
    suspect: FirstDifference | None = None
    while True:
        held = [_topped_up(*each, slack + BATCH) for each in zip(held, streams, strict=True)]
        count = min(map(len, held))
        agreed = _agreeing(held[0]["key"][:count], held[1]["key"][:count], slack)
        if agreed:
            # One call from two different lines may be two lines that a compiler has merged. But
            # if the paths diverge just after it, that is where they really did.
            sure = _up_to_last_of_one_site(points, held, agreed)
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
            is_same = ours is None and theirs is None and threads[0].crashed == threads[1].crashed
            if is_same or not _is_by_choice(threads, (ours, theirs), may_be_stuck):
                return None
            return suspect or FirstDifference(last, (ours, theirs))


def _is_by_choice(
    threads: tuple[ThreadPath, ThreadPath], steps: tuple[Step, Step], may_be_stuck: Sequence[bool]
) -> bool:
    """A path that merely stops, where its thread was cut short, does not differ."""
    return all(
        step is not None or thread.has_finished or (is_stuck and thread.syscall)
        for thread, step, is_stuck in zip(threads, steps, may_be_stuck, strict=True)
    )


def _up_to_last_of_one_site(points: list[SyncPoints], held: list[NDArray[Any]], count: int) -> int:
    """Leave out the last steps, while they are one call but come from different lines."""

    def site(side: int, step: Step) -> int:
        sites = points[side].sites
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
