"""The ways that control took through a function, worked out from its instructions' counts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Step(NamedTuple):
    """An instruction that ran."""

    address: int
    size: int
    runs: int
    is_entry: bool  # Of the function, or of a copy of it.
    goes_on: bool = True  # The next one may follow it, if only after a call.
    target: int | None = None  # Of a direct jump or branch.
    repeats: bool = False  # Each of its rounds was counted, as those of x86's `rep` are.
    is_switch: bool = False  # An indirect jump.


@dataclass(eq=False)
class Node:
    """Instructions that ran in a row."""

    steps: list[Step]
    count: int
    ways_in: list["Way"] = field(default_factory=list)
    ways_out: list["Way"] = field(default_factory=list)


@dataclass(eq=False)
class Way:
    source: Node
    target: Node
    count: int  # At most; it is exact unless many ways meet.
    is_jump: bool
    is_back: bool = False  # It starts a loop's next round.


def flow_graph(steps: Sequence[Step]) -> list[Node]:
    """Take them by address. Each node comes after all that lead to it, except by a way back."""
    nodes = _nodes(steps)
    at = {node.steps[0].address: node for node in nodes}
    for node in nodes:
        last = node.steps[-1]
        following = last.address + last.size if last.goes_on else None
        for address, is_jump in ((following, False), (last.target, True)):
            if target := at.get(-1 if address is None else address):
                _join(node, target, target.count, is_jump)
    _balance(nodes)
    switch = None
    for node in nodes:  # Whatever else enters a node is put down to the last switch before it.
        switch = None if node.steps[0].is_entry else switch
        if switch and (rest := node.count - sum(way.count for way in node.ways_in)) > 0:
            _join(switch, node, rest, is_jump=True)
        switch = node if node.steps[-1].is_switch else switch
    return _in_order(nodes)


def _join(source: Node, target: Node, most: int, is_jump: bool) -> None:
    way = Way(source, target, min(source.count, most), is_jump)
    source.ways_out.append(way)
    target.ways_in.append(way)


def _nodes(steps: Sequence[Step]) -> list[Node]:
    targets, nodes = {step.target for step in steps}, list[Node]()
    for step, following in zip(steps, [*steps[1:], *steps[-1:]], strict=True):
        last = nodes[-1].steps[-1] if nodes else step
        is_next = last.address + last.size == step.address and step.address not in targets
        is_next &= last.goes_on and last.target is None and not step.is_entry
        count = step.runs
        if step.repeats:
            count = min(count, nodes[-1].count if is_next else following.runs)
        if is_next and count == nodes[-1].count:
            nodes[-1].steps.append(step)
        else:
            nodes.append(Node([step], count))
    return nodes


def _balance(nodes: Sequence[Node]) -> None:
    """What enters a node leaves it, so the last unknown way in or out has what remains.

    That is sure for a jump's ways out. It fails where a switch leads in, or a call does not return.
    """
    sure, likely = list[tuple[Node, list[Way]]](), list[tuple[Node, list[Way]]]()

    def consider(source: Node, target: Node) -> None:
        (likely if source.steps[-1].target is None else sure).append((source, source.ways_out))
        is_fallen_into = not any(way.is_jump for way in target.ways_in[:2])
        (sure if is_fallen_into else likely).append((target, target.ways_in))

    known: set[Way] = set()
    for node in nodes:
        consider(node, node)
    while sure or likely:
        node, ways = (sure or likely).pop()
        unknown = [way for way in ways if way not in known]
        if len(unknown) == 1:
            (way,) = unknown
            rest = node.count - sum(each.count for each in ways if each is not way)
            way.count = max(min(way.count, rest), 0)
            known.add(way)
            consider(way.source, way.target)


def _in_order(nodes: Sequence[Node]) -> list[Node]:
    finished: list[Node] = []
    is_open: dict[Node, bool] = {}
    for root in sorted(nodes, key=lambda node: bool(node.ways_in)):
        path = [] if root in is_open else [(root, iter(root.ways_out))]
        is_open.setdefault(root, True)
        while path:
            node, ways = path[-1]
            if (way := next(ways, None)) is None:
                is_open[node] = False
                finished.append(path.pop()[0])
            elif way.target in is_open:
                way.is_back = is_open[way.target]
            else:
                is_open[way.target] = True
                path.append((way.target, iter(way.target.ways_out)))
    return finished[::-1]
