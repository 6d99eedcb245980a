"""How often each instruction ran."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emutrace.replay.engine import Options
from emutrace.replay.layouts import END_OF_TIME
from emutrace.replay.playback import Playback, Progress
from emutrace.store.code import Code
from emutrace.store.reader import RecordingReader

# `address` is the linker's, as in `SourceTable.at`. `block` and `index` name one copy of the
# instruction, which gives its bytes and where it was loaded.
INSTRUCTION = np.dtype(
    [
        ("module", "u4"),
        ("address", "u8"),
        ("function", "u4"),
        ("count", "i8"),
        ("block", "u4"),
        ("index", "u2"),
    ]
)


@dataclass(frozen=True)
class InstructionCounts:
    code: Code
    counts: NDArray[np.int64]  # In the order of `Code.instruction_addresses`.

    def by_address(self) -> NDArray[np.void]:
        """Give a row of INSTRUCTION for each that ran, sorted by module and address.

        Blocks overlap, and a file may be loaded at several places: those copies are added up.
        """
        rows = self._rows()[self.counts > 0]
        rows = rows[np.lexsort((rows["function"], rows["address"], rows["module"]))]
        keys = rows[["module", "address", "function"]]
        firsts = np.flatnonzero(np.concatenate(([True], keys[1:] != keys[:-1]))[: len(rows)])
        merged: NDArray[np.void] = rows[firsts]
        merged["count"] = np.add.reduceat(rows["count"], firsts)
        return merged

    def _rows(self) -> NDArray[np.void]:
        blocks, (addresses, firsts) = self.code.blocks(), self.code.instruction_addresses()
        placements = np.array(self.code.placements, np.uint64).reshape(-1, 2)
        owner = np.repeat(np.arange(len(blocks)), blocks["instructions"])
        index, placement = np.arange(len(owner)) - firsts[owner], blocks["placement"][owner]
        in_tail = index >= (blocks["instructions"] - blocks["tail_instructions"])[owner]
        rows = np.empty(len(owner), INSTRUCTION)
        rows["module"] = placements[placement, 0]
        rows["address"] = addresses - placements[placement, 1]
        rows["function"] = np.where(
            in_tail, blocks["tail_function"][owner], blocks["function"][owner]
        )
        rows["count"], rows["block"], rows["index"] = self.counts, owner, index
        return rows


def instruction_counts(
    reader: RecordingReader,
    start: int = 0,
    end: int = END_OF_TIME,
    progress: Progress | None = None,
) -> InstructionCounts:
    """Count the executions at times from `start` up to `end`. One that faulted counts."""
    return count_during(Playback(reader, Options(start, end, block_counts=True)), progress)


def count_during(playback: Playback, progress: Progress | None) -> InstructionCounts:
    """Play one with the option `block_counts`, whose other outputs may be wanted too."""
    lengths = playback.engine.code.blocks()["instructions"].astype(np.int64)
    firsts = np.cumsum(lengths) - lengths
    changes = np.zeros(lengths.sum() + 1, np.int64)
    for _ in playback.steps(progress):
        playback.engine.take("thread_stacks")
        parts = playback.engine.take("partial_runs")
        np.add.at(changes, firsts[parts["id"]] + parts["first"], parts["runs"])
        np.subtract.at(changes, firsts[parts["id"]] + parts["end"], parts["runs"])
    whole = np.repeat(playback.engine.peek("block_runs"), lengths)
    return InstructionCounts(playback.engine.code, whole + np.cumsum(changes)[:-1])
