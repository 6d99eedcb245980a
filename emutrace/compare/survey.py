"""One playback of a recording, which gathers all that a comparison needs at first."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.final_stacks import LEAVING
from emutrace.analysis.memory.values import syscall_name
from emutrace.base.c import Ending
from emutrace.compare.behaviour import Observed
from emutrace.compare.own_code import OwnCode
from emutrace.compare.sync_points import SyncPoints
from emutrace.engine.observers.block_counts import BlockCounts
from emutrace.engine.observers.paths import Paths
from emutrace.engine.observers.site_totals import SiteTotals
from emutrace.engine.observers.syscalls import Syscalls
from emutrace.engine.observers.thread_ends import ThreadEnds
from emutrace.engine.playback import Playback, Progress, side_by_side
from emutrace.format.reader import RecordingReader


class ThreadPath(NamedTuple):
    """One thread between two execs, and the sums of its path. See struct path_summary."""

    process_image: int
    tid: int
    pid: int
    start: int
    end: int
    hash: int
    sum: int
    keys: int
    first_block: int
    crashed: bool
    syscall: str | None  # The one that it ended in.

    @property
    def has_finished(self) -> bool:
        """False if another thread, or the recording's end, cut it short."""
        return self.crashed or self.syscall in LEAVING


@dataclass(frozen=True)
class RunPaths:
    own: OwnCode
    threads: list[ThreadPath]
    first_steps: NDArray[Any]  # Of struct path_step, for all threads.
    behaviour: Observed
    functions: NDArray[Any]  # Of struct function. Clones count for the first of their name.
    counts: NDArray[np.int64]  # By instruction.
    site_totals: NDArray[np.int64]  # By block.


def survey_all(
    sides: Sequence[OwnCode], points: Sequence[SyncPoints], progress: Progress | None
) -> list[RunPaths]:
    return side_by_side(
        [partial(_survey, *each) for each in zip(sides, points, strict=True)], progress
    )


def _survey(own: OwnCode, points: SyncPoints, progress: Progress) -> RunPaths:
    playback = Playback(_with_clones_merged(own))
    engine = playback.engine
    counter, sites, syscalls = BlockCounts(engine), SiteTotals(engine), Syscalls(engine)
    ends = ThreadEnds(engine, with_stacks=False)
    paths = Paths(engine, points.by_block, points.keys)
    behaviour, threads = Observed(own.reader.process_table, own.process_images), []
    for _ in playback.batches(progress):
        counter.collect()
        behaviour.collect(syscalls.take())
        for end, summary in zip(
            ends.take()[0].tolist(), paths.take_summaries().tolist(), strict=True
        ):
            (start, stop, _, ending, image, pid, tid, number, *_), (*sums, has_begun) = end, summary
            if has_begun and (not own.process_images or image in own.process_images):
                last = (
                    ending == Ending.BY_SIGNAL,
                    syscall_name(own.reader.process_table, image, number),
                )
                threads.append(ThreadPath._make((image, tid, pid, start, stop, *sums, *last)))
    threads.sort(key=lambda each: (each.process_image, each.tid, each.start))
    steps, functions = paths.take_steps(), engine.functions()
    return RunPaths(own, threads, steps, behaviour, functions, counter.counts(), sites.totals)


def _with_clones_merged(own: OwnCode) -> RecordingReader:
    """To the engine, a function's call of its own clone is then recursion, and counts once."""
    firsts: dict[tuple[str, str], int] = {}
    names = enumerate(own.row_names)
    merged = np.array([firsts.setdefault((n, own.code.space(f)), f) for f, n in names], np.uint32)
    blocks = own.blocks.copy()
    for column in ("function", "tail_function"):
        blocks[column] = merged[blocks[column]]
    reader = copy.copy(own.reader)
    reader.code = replace(own.code, block_rows=bytearray(blocks.tobytes()))
    return reader
