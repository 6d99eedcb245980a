"""How often each instruction ran."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.engine.observers.block_counts import BlockCounts
from emutrace.engine.playback import Playback, Progress
from emutrace.format.code import Code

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


class InstructionCounts(NamedTuple):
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
        modules, biases = self.code.block_placements()
        owner = np.repeat(np.arange(len(blocks)), blocks["instructions"])
        index = np.arange(len(owner)) - firsts[owner]
        in_tail = index >= (blocks["instructions"] - blocks["tail_instructions"])[owner]
        rows = np.empty(len(owner), INSTRUCTION)
        rows["module"] = modules[owner]
        rows["address"] = addresses - biases[owner]
        rows["function"] = np.where(
            in_tail, blocks["tail_function"][owner], blocks["function"][owner]
        )
        rows["count"], rows["block"], rows["index"] = self.counts, owner, index
        return rows


def by_function(rows: NDArray[np.void]) -> list[NDArray[np.void]]:
    """Split what `by_address` gave."""
    rows = rows[np.argsort(rows["function"], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(rows["function"])) + 1) if len(rows) else []


def instruction_counts(playback: Playback, progress: Progress | None = None) -> InstructionCounts:
    """Run a playback, which may have other observers too. An instruction that faulted counts."""
    counter = BlockCounts(playback.engine)
    for _ in playback.batches(progress):
        counter.collect()
    return InstructionCounts(playback.engine.code, counter.counts())
