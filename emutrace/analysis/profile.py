"""What each function cost: flat, as a call tree, and by its callers."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from emutrace.base.c import NO_FUNCTION
from emutrace.engine.engine import Engine
from emutrace.engine.observers.call_sites import CallSites
from emutrace.engine.observers.call_tree import CallTree
from emutrace.engine.playback import Playback, Progress, play_on_all_cores
from emutrace.format.code import Code
from emutrace.format.reader import RecordingReader

OTHER_PATHS = "(paths past the tree's size limit)"


@dataclass(frozen=True)
class FunctionCost:
    """`self` and `total` are instructions; `total` counts recursion once."""

    name: str
    module: str
    calls: int
    self: int
    total: int
    space: str = "user"  # Or "kernel", or "firmware".
    aliases: tuple[str, ...] = field(default=(), kw_only=True)  # Other names of the same code.


@dataclass(frozen=True)
class Caller:
    """One function's calls of another, and the instructions spent in them."""

    name: str
    module: str
    calls: int
    total: int


@dataclass(frozen=True)
class TreeNode(FunctionCost):
    """A function, under one chain of callers."""

    children: list["TreeNode"] = field(default_factory=list)


def costs(engine: Engine, *others: Engine) -> list[FunctionCost]:
    """Give what finished engines counted between them, by falling `self`."""
    rows, code = engine.functions(), engine.code
    for more in (other.functions() for other in others):
        for count in ("calls", "self", "total"):
            rows[count] += more[count]
    ran = np.flatnonzero(rows["total"] | rows["calls"])
    ran = ran[np.argsort(-rows["self"][ran].astype(np.int64), kind="stable")]
    return [
        FunctionCost(*_names(code, n), calls, own, total, code.space(n), aliases=_aliases(code, n))
        for n, (calls, own, total, _) in zip(ran.tolist(), rows[ran].tolist(), strict=True)
    ]


def by_space(functions: Iterable[FunctionCost]) -> dict[str, int]:
    """Add up the instructions that ran in user mode, in the kernel and in firmware."""
    sums = Counter[str]()
    for each in functions:
        sums[each.space] += each.self
    return dict((+sums).most_common())


def flat_profile(reader: RecordingReader, progress: Progress | None) -> list[FunctionCost]:
    return costs(*play_on_all_cores(reader, progress))


def callers(reader: RecordingReader, wanted: list[int], progress: Progress | None) -> list[Caller]:
    sites = Playback(reader).observe(lambda engine: CallSites(engine, wanted), progress).sites()
    functions, which = np.unique(sites["caller"], return_inverse=True)
    sums = np.zeros((len(functions), 2), np.uint64)
    np.add.at(sums, which, np.column_stack([sites["calls"], sites["total"]]))
    found = [
        Caller(*_names(reader.code, each), calls, total)
        for each, (calls, total) in zip(functions.tolist(), sums.tolist(), strict=True)
    ]
    return sorted(found, key=lambda caller: (-caller.total, -caller.calls))


def call_tree(
    reader: RecordingReader, min_percent: float, max_depth: int, progress: Progress | None
) -> list[TreeNode]:
    """Merge all stacks. A function that calls itself directly stays one node."""
    nodes = Playback(reader).observe(CallTree, progress).nodes()
    totals = nodes["total"]

    code, roots = reader.code, list[TreeNode]()
    places = {0: (roots, 0)}
    for node in np.flatnonzero(totals >= totals[0] * min_percent / 100)[1:].tolist():
        calls, own, total, parent, function = nodes[node].tolist()
        if parent in places:
            siblings, depth = places[parent]
            names = (OTHER_PATHS, "") if function == NO_FUNCTION else _names(code, function)
            space = "user" if function == NO_FUNCTION else code.space(function)
            aliases = _aliases(code, function)
            siblings.append(TreeNode(*names, calls, own, total, space, aliases=aliases))
            if depth + 1 < max_depth:
                places[node] = (siblings[-1].children, depth + 1)
    for siblings, _ in places.values():
        siblings.sort(key=lambda each: -each.total)
    return roots


def _aliases(code: Code, function: int) -> tuple[str, ...]:
    return tuple(code.aliases.get(function, ()))


def _names(code: Code, function: int) -> tuple[str, str]:
    return code.function_name(function), code.module_name(function)
