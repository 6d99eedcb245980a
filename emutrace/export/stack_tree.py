"""All stacks of a window merged into one tree, for the formats that have no time axis."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.profile import OTHER_PATHS
from emutrace.base.c import NO_FUNCTION
from emutrace.base.text import printable
from emutrace.engine.observers.call_tree import TREE_NODES, CallTree
from emutrace.engine.playback import Playback
from emutrace.export.job import Job
from emutrace.export.timeline import FOLD_DEPTH, FOLDED_NAME, Exported
from emutrace.format.reader import RecordingReader

FIRST_PROGRAM = 1 << 31  # Labels from here on are no functions.
SMALL_CALLS = "(small calls)"


class FramePosition(NamedTuple):
    """A function, a program, or a stand-in for what was merged. The text is printable."""

    name: str
    space: str  # "user", "kernel", "firmware", "program" or "merged".
    module: int | None = None
    file: str = ""
    line: int = 0


@dataclass
class Node:
    parent: int | None  # It comes earlier. A node with none is a program.
    place: FramePosition
    calls: int
    own: int
    total: int


@dataclass(frozen=True)
class StackTree:
    nodes: list[Node]
    notes: tuple[str, ...]

    @property
    def exported(self) -> Exported:
        return Exported(sum(each.own > 0 for each in self.nodes), unit="stack", notes=self.notes)


def stack_tree(job: Job) -> StackTree:
    """A function that calls itself directly stays one node."""
    reader, programs = job.reader, dict[str, int]()
    table, playback = reader.process_table, Playback(reader, job.window)
    labels = {
        each: FIRST_PROGRAM + programs.setdefault(table.program_name(each), len(programs))
        for each in table.process_images
    }
    rows = playback.observe(lambda engine: CallTree(engine, labels), job.progress).nodes()
    totals = rows["total"]
    least = _least_kept(totals, job.limit)
    names = list(programs)

    @cache
    def place(label: int) -> FramePosition:
        if label == NO_FUNCTION:
            return FramePosition(OTHER_PATHS, "merged")
        if label >= FIRST_PROGRAM:
            return FramePosition(printable(names[label - FIRST_PROGRAM]), "program")
        return _function(reader, label)

    nodes: list[Node] = []
    found: dict[int, tuple[int | None, int]] = {0: (None, -1)}  # By row: its node, and its depth.
    kept = np.flatnonzero(totals >= least)[1:]
    for row, (calls, own, total, above, label) in zip(
        kept.tolist(), rows[kept].tolist(), strict=True
    ):
        if above in found and found[above][1] < FOLD_DEPTH:
            found[row] = len(nodes), found[above][1] + 1
            nodes.append(Node(found[above][0], place(label), calls, own, total))
    merged = _stand_in_for_the_rest(
        nodes, {n for n, depth in found.values() if depth == FOLD_DEPTH}
    )
    notes = {
        SMALL_CALLS: f"stacks of under {least:,} instructions are merged into {SMALL_CALLS}; "
        "--max-slices 0 keeps them",
        FOLDED_NAME: f"frames more than {FOLD_DEPTH} deep are merged into {FOLDED_NAME}",
    }
    cut = [f"there are over {TREE_NODES:,} stacks, so later ones end in {OTHER_PATHS}"]
    is_cut = NO_FUNCTION in rows["function"]
    return StackTree(nodes, (*map(notes.__getitem__, merged), *cut * is_cut))


def _least_kept(totals: NDArray[np.int64], limit: int | None) -> int:
    excess = len(totals) - 1 - limit if limit else 0
    return int(np.partition(totals, excess - 1)[excess - 1]) + 1 if excess > 0 else 1


def _stand_in_for_the_rest(nodes: list[Node], deepest: set[int | None]) -> list[str]:
    """Give each node a child for those that it lost, so that it still adds up. Name the kinds."""
    rest = [each.total - each.own for each in nodes]
    for node in nodes:
        if node.parent is not None:
            rest[node.parent] -= node.total
    for index, cost in enumerate(rest):
        if cost > 0:
            place = FramePosition(FOLDED_NAME if index in deepest else SMALL_CALLS, "merged")
            nodes.append(Node(index, place, 0, cost, cost))
    return sorted({each.place.name for each in nodes[len(rest) :]})


def _function(reader: RecordingReader, function: int) -> FramePosition:
    code = reader.code
    module, entry, _ = code.functions[function]
    name = printable(code.function_name(function))
    table = reader.sources.get(module)
    # A function that began before the recording may have no position at its entry.
    chain = table.at(entry) if table else ()
    if chain and chain[0].function == code.functions[function].name:
        return FramePosition(
            name, code.space(function), module, printable(chain[0].file), chain[0].line
        )
    return FramePosition(name, code.space(function), module)
