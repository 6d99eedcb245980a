"""Differential flame graphs: as wide as one run, and coloured by the change from another."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from emutrace.analysis.profile import TreeNode
from emutrace.comparison.identity import source_name
from emutrace.export.flame_svg import Flame

MIN_PERCENT, MAX_DEPTH = 0.01, 80


@dataclass
class Branch:
    """A call path, with clones merged."""

    total: int = 0
    children: dict[str, "Branch"] = field(default_factory=dict)

    @classmethod
    def of(cls, roots: list[TreeNode]) -> "Branch":
        root = cls(sum(each.total for each in roots))
        root._add("", roots)
        return root

    def _add(self, own_name: str, nodes: Iterable[TreeNode]) -> None:
        for node in nodes:
            name, child = source_name(node.name), self
            if name != own_name:
                child = self.children.setdefault(name, Branch())
                child.total += node.total
            child._add(name, node.children)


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
