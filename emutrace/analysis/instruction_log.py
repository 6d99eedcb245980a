"""The instructions that ran, one by one, with their accesses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.lines.disassembly import Disassembled, Disassembler
from emutrace.analysis.memory.places import Places, Target, in_any
from emutrace.analysis.memory.values import as_number, signal_of, stored_bytes, syscall_name
from emutrace.analysis.names.function_names import find_functions
from emutrace.engine.engine import Window
from emutrace.engine.observers.instruction_runs import InstructionRuns
from emutrace.engine.playback import Playback
from emutrace.format.events import AccessFilter
from emutrace.format.reader import RecordingReader

ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Access:
    address: int
    size: int
    store: bool
    value: int | None
    symbol: str | None
    syscall: str | None  # The one that stored it.
    signal: int | None = None  # The one into whose frame it was stored.


class Instruction(NamedTuple):
    time: int
    pid: int
    tid: int
    code: Disassembled
    accesses: tuple[Access, ...]
    # It was given before, and other threads ran, or it waited, until these accesses.
    resumed: bool = False


class InstructionFilter(NamedTuple):
    """Which instructions to give. Each condition that is set must hold."""

    tid: int | None = None
    process_images: frozenset[int] | None = None
    function: str | None = None
    targets: Sequence[Target] = ()  # It lies in one, or accesses one.


def _lazily(rows: NDArray[Any]) -> Iterator[tuple[int, ...]]:
    for at in range(0, len(rows), ROWS_AT_ONCE):
        yield from rows[at : at + ROWS_AT_ONCE].tolist()


class InstructionLog:
    def __init__(
        self, reader: RecordingReader, places: Places, window: Window, choice: InstructionFilter
    ) -> None:
        self._reader, self._places, self._window, self._choice = reader, places, window, choice
        self._disassembler, self._blocks = Disassembler(reader), reader.code.blocks()
        named = [] if choice.function is None else find_functions(reader, choice.function)
        self._names = {reader.code.function_name(each) for each in named}
        self._in_function = np.isin(self._blocks["function"], named) | (
            np.isin(self._blocks["tail_function"], named) & (self._blocks["tail_instructions"] > 0)
        )

    def __iter__(self) -> Iterator[Instruction]:
        playback = Playback(self._reader, self._window)
        playback.access_filter = AccessFilter(process_images=self._choice.process_images)
        runs = InstructionRuns(playback.engine)
        for _ in playback.batches():
            yield from self._expand(*runs.take(is_finished=False))
        yield from self._expand(*runs.take(is_finished=True))

    def _expand(self, runs: NDArray[Any], accesses: NDArray[Any]) -> Iterator[Instruction]:
        targets, counts = self._choice.targets, runs["accesses"]
        is_hit = in_any(targets, accesses) if targets else np.ones(len(accesses), bool)
        kept = self._may_match(runs, is_hit)
        own = np.repeat(kept, counts)
        rows = zip(_lazily(accesses[own]), is_hit[own], strict=True)
        for time, block, first, process_image, tid, count, length, resumed in _lazily(runs[kept]):
            made, hit_times = defaultdict(list), set()
            for row, hits in islice(rows, count):
                made[row[0]].append(self._access(row))
                hit_times.add(row[0] if hits else None)
            pid = self._reader.process_table.process_images[process_image].pid
            for when, code in enumerate(self._disassembler.block(block)[first:][:length], time):
                if self._matches(when, process_image, code, when in hit_times):
                    yield Instruction(
                        when, pid, tid, code, tuple(made.get(when, ())), bool(resumed)
                    )

    def _may_match(self, runs: NDArray[Any], is_hit: NDArray[np.bool_]) -> NDArray[np.bool_]:
        choice, kept = self._choice, np.ones(len(runs), bool)
        if choice.tid is not None:
            kept &= runs["tid"] == choice.tid
        if choice.process_images is not None:
            kept &= np.isin(runs["process_image"], [*choice.process_images])
        if self._names:
            kept &= self._in_function[runs["block"]]
        if choice.targets:
            starts, sizes = (self._blocks[name][runs["block"]] for name in ("address", "size"))
            near = np.logical_or.reduce([each.touches(starts, sizes) for each in choice.targets])
            near[np.repeat(np.arange(len(runs)), runs["accesses"])[is_hit]] = True
            kept &= near
        return kept

    def _matches(self, time: int, process_image: int, code: Disassembled, has_hit: bool) -> bool:
        if not self._window.start <= time < self._window.end:
            return False
        if self._names and code.function not in self._names:
            return False
        targets = self._choice.targets
        if not targets or has_hit:
            return True
        return any(
            code.address in t.span and process_image in (t.process_images or (process_image,))
            for t in targets
        )

    def _access(self, row: tuple[int, ...]) -> Access:
        _, address, value, _, _, process_image, _, number, size, is_store, has_value = row
        process_table = self._reader.process_table
        data = stored_bytes(value, size) if has_value else None
        return Access(
            address=address,
            size=size,
            store=bool(is_store),
            value=as_number(process_table, process_image, data),
            symbol=self._places.name_at(process_image, address),
            syscall=syscall_name(process_table, process_image, number),
            signal=signal_of(number),
        )
