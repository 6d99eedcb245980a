"""Differential flame graphs: as wide as one run, and coloured by the change from another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from emutrace.analysis.names.function_names import routine_name, source_name
from emutrace.analysis.names.runtime import LOADER
from emutrace.analysis.profile import TreeNode
from emutrace.compare.costs import LOADER_ROW, FunctionRow
from emutrace.export.flame_svg import Flame

MIN_PERCENT, MAX_DEPTH = 0.01, 80
START_UP = "__libc_start_call_main"  # Above main, and nameless in a stripped glibc.


@dataclass
class Branch:
    """A call path, with clones merged."""

    total: int = 0
    children: dict[str, "Branch"] = field(default_factory=dict)


def call_paths(roots: list[TreeNode], rows: Sequence[FunctionRow]) -> Branch:
    """Leave out the frames that only some builds have, or nothing beneath them would match."""
    names = {row.name for row in rows}
    shown = {row.name for row in rows if all(e.calls or not e.inlined for e in row.sides)}
    if any(row.name == START_UP and not all(e.total for e in row.sides) for row in rows):
        shown.remove(START_UP)

    def add(branch: Branch, own_name: str, nodes: Iterable[TreeNode]) -> None:
        for node in nodes:
            name, child = source_name(node.name), branch
            name = name if name in names else routine_name(name)
            if LOADER_ROW in names and LOADER.match(node.module):
                name = LOADER_ROW
            if name != own_name and name in shown:
                child = branch.children.setdefault(name, Branch())
                child.total += node.total
            add(child, name if name in shown else own_name, node.children)

    root = Branch(sum(each.total for each in roots))
    add(root, "", roots)
    return root


def differential(name: str, before: Branch, after: Branch, as_before: bool = False) -> Flame:
    """Paths that only one run has can be seen only in the graph that is as wide as that run."""
    shown = before if as_before else after
    change = (after.total - before.total) / (max(before.total, after.total) or 1)
    lightness = 95 - 33 * abs(change) ** 0.5
    colour = f"hsl({8 if change > 0 else 212}, {85 if change else 0}%, {lightness:.0f}%)"
    growth = f"{after.total / before.total - 1:+.1%}" if before.total else "new"
    children = [
        differential(
            each, before.children.get(each, Branch()), after.children.get(each, Branch()), as_before
        )
        for each in shown.children
    ]
    details = f"{name}: {before.total:,} → {after.total:,} instructions ({growth})"
    return Flame(name, shown.total, colour, details, children)
