"""What happened to a place, from the newest step to the oldest.

It marks the steps whose order is unknown, and adds a write wherever a load shows that one is
missing.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.lines.disassembly import Disassembler
from emutrace.analysis.memory.aliases import SHARED, View
from emutrace.analysis.memory.cut import Cut, QueryTime
from emutrace.analysis.memory.steps import NEVER, STEP, UNSEEN, Status, StepReader, Steps, is_write
from emutrace.analysis.memory.values import stored_bytes
from emutrace.arch import by_name
from emutrace.base.c import NO_SYSCALL, SHARED_BY_NAME, StepKind
from emutrace.engine.engine import END_OF_TIME
from emutrace.engine.playback import Progress
from emutrace.format.reader import RecordingReader

BEFORE_AND_AFTER = ["process_image", "time", "address", "size", "value"]


class StepBatch(NamedTuple):
    steps: Steps  # Newest first.
    reach: int  # No write of a later batch closes after this.
    frames: dict[int, NDArray[Any]]  # By a write's `pool`.


class Pieces(NamedTuple):
    """Accesses, cut so that any two pieces touch just the same bytes or none of them. They are
    sorted by those bytes, and then oldest first."""

    step: NDArray[np.intp]
    cell: NDArray[np.int64]
    at: NDArray[np.uint64]
    span: NDArray[np.uint64]
    value: NDArray[np.uint64]

    @classmethod
    def of(cls, steps: Steps) -> "Pieces":
        accesses = np.flatnonzero(steps["size"])
        starts = steps["at"][accesses]
        ends = starts + steps["span"][accesses]
        edges = np.unique(np.concatenate([starts, ends]))
        firsts = np.searchsorted(edges, starts)
        counts = np.searchsorted(edges, ends) - firsts
        step = np.repeat(accesses, counts)
        edge = np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(len(step))
        cell = (steps["space"][step] + 1) * len(edges) + edge
        order = np.argsort(cell, kind="stable")
        step, edge = step[order], edge[order]
        at, span = edges[edge], edges[edge + 1] - edges[edge]
        value = steps["value"][step] >> 8 * (at - steps["at"][step] + steps["skipped"][step])
        return cls(step, cell[order], at, span, value & ~np.uint64(0) >> 64 - 8 * span)

    def where(self, chosen: NDArray[Any]) -> "Pieces":
        return Pieces(*(column[chosen] for column in self))

    def as_steps(self, steps: Steps) -> Steps:
        found = steps[self.step]
        found["skipped"] += (self.at - found["at"]).astype(np.uint8)
        found["at"], found["span"] = self.at, self.span
        return found


class History:
    def __init__(
        self, reader: RecordingReader, views: Sequence[View], moment: QueryTime, for_writers: bool
    ) -> None:
        """With `for_writers`, only what changed the bytes or took a store's place is a write."""
        self._reader, self._moment, self._for_writers = reader, moment, for_writers
        # Loads tell of the order of writes, and of those that are missing.
        is_exposed = any(each.space == SHARED and each.first & SHARED_BY_NAME for each in views)
        is_exact = for_writers and reader.executes_again and not is_exposed
        self._steps = StepReader(reader, views, loads=not is_exact)
        self._waiting = np.empty(0, STEP)  # They may overlap steps that are still to be read.
        self._given = np.empty(0, STEP)  # Those that an older step may yet belie.

    def batches(self, progress: Progress | None) -> Iterator[StepBatch]:
        (time, tid), reader, cut = self._moment, self._steps, None
        for segment, done in self._reader.backwards(END_OF_TIME if time is None else time + 1):
            is_near = cut is None and time is not None
            reader.load(segment, time if is_near else None)
            if time is not None and is_near:
                cut = Cut(reader.landmarks(time), time, tid, self._reader)
            while reader.has_more:
                has_end = is_near and not self._reader.executes_again
                new = reader.read(self._waiting, cut.end if cut and has_end else NEVER)
                if cut and is_near:
                    cut.apply(new)
                read_from = END_OF_TIME if reader.has_more else segment.time
                yield self._settle(new, read_from, done == 1 and not reader.has_more)
            if progress:
                progress(done)

    def _settle(self, new: Steps, read_from: int, is_all: bool) -> StepBatch:
        steps = np.concatenate([new, self._waiting, self._given])
        end, horizon = len(steps) - len(self._given), self._steps.horizon
        pieces = Pieces.of(steps)
        _mark_unordered(steps, pieces)
        pieces = pieces.where(((steps["kind"] != StepKind.LOAD) | ~steps["unordered"])[pieces.step])

        is_open = (steps["open"] < horizon) | (steps["open"] == UNSEEN)
        if self._for_writers:
            is_open |= self._drop_failed_exchanges(steps, pieces, is_all)
            is_open |= self._drop_first_mappings(steps, read_from, is_all)
        first = 0 if is_all else int(np.flatnonzero(is_open[:end]).max(initial=-1)) + 1
        unknown, places = _unknown_writes(steps, pieces, first, end, self._moment.time)
        ready = np.insert(steps[first:end], np.minimum(places, end) - first, unknown)[::-1]
        self._waiting, self._given = steps[:first], _oldest_evidence(steps, pieces, first)
        closes = self._waiting["close"][is_write(self._waiting)]
        return StepBatch(
            ready[ready["status"] != Status.NOT_YET],
            UNSEEN if is_all else int(closes.max(initial=horizon)),
            self._steps.take_frames(self._waiting),
        )

    def _drop_first_mappings(self, steps: Steps, time: int, is_all: bool) -> NDArray[np.bool_]:
        """Give those of which it is not yet known whether a store came before them."""
        is_undecided, starts = np.zeros(len(steps), bool), self._reader.memory_facts.starts
        is_mapping, is_store = steps["kind"] == StepKind.REPLACES, steps["kind"] == StepKind.STORE
        for process_image in np.unique(steps["process_image"][is_mapping]).tolist():
            is_own = steps["process_image"] == process_image
            is_first = is_mapping & is_own & ~np.logical_or.accumulate(is_store & is_own)
            if is_all or starts.get(process_image, 0) > time:
                steps["kind"][is_first] = StepKind.FORGETS
            else:
                is_undecided |= is_first
        return is_undecided

    def _drop_failed_exchanges(
        self, steps: Steps, pieces: Pieces, is_all: bool
    ) -> NDArray[np.bool_]:
        """QEMU reports a compare-and-swap as a store, even if it failed. Give the undecided."""
        is_first = np.diff(pieces.cell, prepend=-1) != 0
        changes, is_undecided = np.zeros(len(steps), bool), np.zeros(len(steps), bool)
        changes[pieces.step[~is_first & (pieces.value != np.roll(pieces.value, 1))]] = True
        is_undecided[pieces.step[is_first]] = True
        is_plain = (steps["kind"] == StepKind.STORE) & (steps["syscall"] == NO_SYSCALL)
        is_whole = steps["span"] == steps["size"]
        suspects = np.flatnonzero(is_plain & is_whole & ~changes & ~steps["unordered"])
        sites = steps["block"][suspects].astype(np.int64) << 16 | steps["instruction"][suspects]
        _, firsts, which = np.unique(sites, return_index=True, return_inverse=True)
        verdicts = np.array([self._is_exchange(steps[suspects[each]]) for each in firsts], bool)
        is_exchange = np.zeros(len(steps), bool)
        is_exchange[suspects] = verdicts[which]
        steps["kind"][is_exchange & ~is_undecided] = StepKind.LOAD
        for index in np.flatnonzero(is_exchange & is_undecided) if is_all else ():
            image, time, address, size, value = steps[BEFORE_AND_AFTER][index].tolist()
            if self._reader.held_before(image, time, address, size) == stored_bytes(value, size):
                steps["kind"][index] = StepKind.LOAD
        return is_exchange & is_undecided

    def _is_exchange(self, step: np.void) -> bool:
        code = self._disassembler.block(int(step["block"]))[step["instruction"] :][:1]
        arch = by_name(self._disassembler.layout(int(step["block"]))[0])
        return any(re.match(arch.exchange, each.text) for each in code)

    @cached_property
    def _disassembler(self) -> Disassembler:
        return Disassembler(self._reader)


def _mark_unordered(steps: Steps, pieces: Pieces) -> None:
    streams = np.unique(steps["stream"], return_inverse=True)[1][pieces.step]
    writes = is_write(steps)[pieces.step]
    if not streams.any() or not writes.any():
        return
    low, high = steps["position"].min() - 1, steps["position"].max() + 1
    opens, closes = (
        np.clip(steps[each][pieces.step], low, high) - low for each in ("open", "close")
    )

    def overlapping(groups: NDArray[Any]) -> NDArray[Any]:
        base = groups * (high - low + 1)
        begun = np.searchsorted(np.sort((base + opens)[writes]), base + closes)
        ended = np.searchsorted(np.sort((base + closes)[writes]), base + opens, "right")
        return np.asarray(begun - ended)

    cells = np.cumsum(np.diff(pieces.cell, prepend=-1) != 0)
    others = overlapping(cells) - overlapping(cells * (streams.max() + 1) + streams)
    steps["unordered"][pieces.step[others > 0]] = True


def _unknown_writes(
    steps: Steps, pieces: Pieces, first: int, end: int, time: int | None
) -> tuple[Steps, NDArray[np.intp]]:
    """Give one for each load that belies a step from `first` to `end`, and the load's index."""
    differs = (pieces.cell[1:] == pieces.cell[:-1]) & (pieces.value[1:] != pieces.value[:-1])
    differs &= (steps["kind"][pieces.step[1:]] == StepKind.LOAD) & (pieces.step[:-1] >= first)
    pairs = np.flatnonzero(differs & (pieces.step[:-1] < end))
    older, loads = steps[pieces.step[pairs]], pieces.where(pairs + 1).as_steps(steps)
    is_real = (older["has_value"] & loads["has_value"] != 0) & ~older["unordered"]
    for each in steps[steps["size"] == 0] if is_real.any() else ():
        is_between = (each["close"] > older["open"]) & (each["open"] < loads["close"])
        is_between &= (each["stream"] != older["stream"]) | (each["position"] > older["position"])
        is_between &= (each["stream"] != loads["stream"]) | (each["position"] < loads["position"])
        covers = (each["space"] == loads["space"]) & (loads["at"] - each["at"] < each["span"])
        is_real &= ~(is_between & covers)
    # It came at some time between the two.
    may_be_done = (older["status"] != Status.NOT_YET) & (older["time"] != time)
    loads["status"][may_be_done & (loads["status"] == Status.NOT_YET)] = Status.PERHAPS
    loads["kind"] = StepKind.UNKNOWN
    loads["address"] += loads["skipped"]
    loads["value"], loads["size"], loads["skipped"] = pieces.value[pairs + 1], loads["span"], 0
    return loads[is_real], pieces.step[pairs + 1][is_real]


def _oldest_evidence(steps: Steps, pieces: Pieces, first: int) -> Steps:
    """Of the steps from `first` on, give the loads that an older step may yet differ from, and
    the mappings that would explain it."""
    later = pieces.where(pieces.step >= first)
    oldest = later.where(np.diff(later.cell, prepend=-1) != 0).as_steps(steps)
    loads, given = oldest[oldest["kind"] == StepKind.LOAD], steps[first:]
    return np.concatenate([loads, given[given["size"] == 0] if len(loads) else loads])
