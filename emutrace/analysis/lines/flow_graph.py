"""The paths that control took through a function, worked out from its instructions' counts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from emutrace.analysis.lines.disassembly import Disassembler, text_of
from emutrace.arch import by_name
from emutrace.base.c import Exit

ORIGIN = 1 << 30  # Capstone gives some targets as offsets. Seen from here, those stand out.
TARGET = re.compile(r"[ #](-?(?:0x[0-9a-f]+|\d))$")


class CountedInstruction(NamedTuple):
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
class BasicBlock:
    """Instructions that ran in a row."""

    steps: list[CountedInstruction]
    count: int
    edges_in: list["FlowEdge"] = field(default_factory=list)
    edges_out: list["FlowEdge"] = field(default_factory=list)


@dataclass(eq=False)
class FlowEdge:
    source: BasicBlock
    target: BasicBlock
    count: int  # At most; it is exact unless many edges meet.
    is_jump: bool
    is_back: bool = False  # It starts a loop's next round.


def step_at(
    decoder: Disassembler, block: int, index: int, address: int, runs: int
) -> CountedInstruction:
    """Describe one instruction of a block, which the linker put at that address."""
    arch, instruction_set, instructions, is_entry = decoder.layout(block)
    step = address, len(instructions[index]), runs, is_entry and not index
    if index + 1 < len(instructions):  # Whatever passes control on ends its block.
        return CountedInstruction(*step)
    goes_on, offset, repeats, is_switch = _way_on(arch, instruction_set, instructions[index])
    return CountedInstruction(
        *step, goes_on, None if offset is None else address + offset, repeats, is_switch
    )


@lru_cache(1 << 16)
def _way_on(arch: str, instruction_set: int, data: bytes) -> tuple[bool, int | None, bool, bool]:
    """The fields of a CountedInstruction that its bytes tell, with the target as an offset."""
    chosen = by_name(arch).instruction_sets[instruction_set]
    how, text = chosen.classify(data).exit, text_of(arch, instruction_set, data, ORIGIN)
    if how != Exit.PLAIN or not re.match(chosen.classes.branch, f"{text} "):
        repeats = how == Exit.PLAIN and text.startswith("rep")
        return how in (Exit.PLAIN, Exit.CALL), None, repeats, how == Exit.JUMP
    number = int(found[1], 0) if (found := TARGET.search(text)) else None
    offset = number and number - ORIGIN * (number > ORIGIN // 2)
    return bool(re.match(chosen.classes.decision, text)), offset, False, False


def flow_graph(steps: Sequence[CountedInstruction]) -> list[BasicBlock]:
    """Take them by address. Each node comes after all that lead to it, except by an edge back."""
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
        if switch and (rest := node.count - sum(edge.count for edge in node.edges_in)) > 0:
            _join(switch, node, rest, is_jump=True)
        switch = node if node.steps[-1].is_switch else switch
    return _in_order(nodes)


def _join(source: BasicBlock, target: BasicBlock, most: int, is_jump: bool) -> None:
    edge = FlowEdge(source, target, min(source.count, most), is_jump)
    source.edges_out.append(edge)
    target.edges_in.append(edge)


def _nodes(steps: Sequence[CountedInstruction]) -> list[BasicBlock]:
    targets, nodes = {step.target for step in steps}, list[BasicBlock]()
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
            nodes.append(BasicBlock([step], count))
    return nodes


def _balance(nodes: Sequence[BasicBlock]) -> None:
    """What enters a node leaves it, so the last unknown edge in or out has what remains.

    That is sure for a jump's edges out. It fails where a switch leads in, or a call never returns.
    """
    sure: list[tuple[BasicBlock, list[FlowEdge]]] = []
    likely = sure[:]

    def consider(source: BasicBlock, target: BasicBlock) -> None:
        (likely if source.steps[-1].target is None else sure).append((source, source.edges_out))
        is_fallen_into = not any(edge.is_jump for edge in target.edges_in[:2])
        (sure if is_fallen_into else likely).append((target, target.edges_in))

    known: set[FlowEdge] = set()
    for node in nodes:
        consider(node, node)
    while sure or likely:
        node, edges = (sure or likely).pop()
        unknown = [edge for edge in edges if edge not in known]
        if len(unknown) == 1:
            (edge,) = unknown
            rest = node.count - sum(each.count for each in edges if each is not edge)
            edge.count = max(min(edge.count, rest), 0)
            known.add(edge)
            consider(edge.source, edge.target)


def _in_order(nodes: Sequence[BasicBlock]) -> list[BasicBlock]:
    finished: list[BasicBlock] = []
    is_open: dict[BasicBlock, bool] = {}
    for root in sorted(nodes, key=lambda node: bool(node.edges_in)):
        path = [] if root in is_open else [(root, iter(root.edges_out))]
        is_open.setdefault(root, True)
        while path:
            node, edges = path[-1]
            if (edge := next(edges, None)) is None:
                is_open[node] = False
                finished.append(path.pop()[0])
            elif edge.target in is_open:
                edge.is_back = is_open[edge.target]
            else:
                is_open[edge.target] = True
                path.append((edge.target, iter(edge.target.edges_out)))
    return finished[::-1]
