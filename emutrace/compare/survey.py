"""One replay of a recording, which gathers all that a comparison needs at first."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.final_stacks import LEAVING
from emutrace.analysis.memory.values import syscall_name
from emutrace.base.c import Ending, PathStep
from emutrace.compare.behaviour import Observed
from emutrace.compare.own_code import OwnCode
from emutrace.compare.sync_points import SyncPoints
from emutrace.engine.observers.block_counts import BlockCounts
from emutrace.engine.observers.paths import Paths
from emutrace.engine.observers.site_totals import SiteTotals
from emutrace.engine.observers.syscalls import Syscalls
from emutrace.engine.observers.thread_ends import ThreadEnds
from emutrace.engine.playback import Playback, Progress
from emutrace.format.reader import RecordingReader


@dataclass(frozen=True)
class ThreadPath:
    """One thread between two execs, and the sums of its way. See struct way."""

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
    strands: list[ThreadPath]
    first_steps: NDArray[Any]  # Of struct path_step, for all strands.
    behaviour: Observed
    functions: NDArray[Any]  # Of struct function. Clones count for the first of their name.
    counts: NDArray[np.int64]  # By instruction.
    site_totals: NDArray[np.int64]  # By block.


def survey_all(
    sides: Sequence[OwnCode], marks: Sequence[SyncPoints | None], progress: Progress | None
) -> list[RunPaths]:
    """Replay side by side."""
    done, given_up = [0.0] * len(sides), Event()

    def advance(index: int, fraction: float) -> None:
        done[index] = fraction
        if progress:
            progress(sum(done) / len(done))

    with ThreadPoolExecutor(len(sides)) as pool:
        try:
            told = [partial(advance, index) for index in range(len(sides))]
            return list(pool.map(_survey, sides, marks, told, [given_up.is_set] * len(sides)))
        finally:
            given_up.set()


def _survey(
    own: OwnCode, marks: SyncPoints | None, progress: Progress, is_given_up: Callable[[], bool]
) -> RunPaths:
    playback = Playback(_with_clones_merged(own))
    engine = playback.engine
    counter, sites, syscalls = BlockCounts(engine), SiteTotals(engine), Syscalls(engine)
    ends = ThreadEnds(engine, with_stacks=False)
    paths = marks and Paths(engine, marks.marks, marks.keys)
    behaviour, strands = Observed(own.reader.process_table, own.process_images), []
    for _ in playback.batches(progress):
        if is_given_up():
            break
        counter.collect()
        behaviour.collect(syscalls.take())
        summaries = paths.take_summaries().tolist() if paths else []
        for end, way in zip(ends.take()[0], summaries, strict=False):
            if way[-1] and (
                not own.process_images or int(end["process_image"]) in own.process_images
            ):
                strands.append(_strand(own.reader, end, way))
    strands.sort(key=lambda each: (each.process_image, each.tid, each.start))
    steps = paths.take_steps() if paths else np.empty(0, PathStep.dtype)
    return RunPaths(
        own, strands, steps, behaviour, engine.functions(), counter.counts(), sites.totals
    )


def _strand(reader: RecordingReader, end: Any, way: tuple[int, int, int, int, int]) -> ThreadPath:
    process_image, tid, pid, start, stop, ending, number = end[
        ["process_image", "tid", "pid", "start", "end", "ending", "syscall"]
    ].tolist()
    syscall = syscall_name(reader.process_table, process_image, number)
    return ThreadPath(
        process_image, tid, pid, start, stop, *way[:4], ending == Ending.BY_SIGNAL, syscall
    )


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
