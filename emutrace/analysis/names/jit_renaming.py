"""Gives blocks of generated code the names and the lines that they turned out to have."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, TypeVar

from emutrace.base.c import BlockFlag
from emutrace.format.code import ANONYMOUS, Code, FunctionRecord, Module, Placement, Renaming
from emutrace.symbols import Source
from emutrace.symbols.perf_map import JitFunction

Owners = Mapping[int, JitFunction | None]  # By block.
T = TypeVar("T")


def rename_blocks(code: Code, owners: Owners) -> None:
    """All of a JIT's functions with one name are one, wherever and whenever they were."""
    blocks, renamings = code.blocks()[["address", "function", "flags"]], []
    modules = {each: number for number, each in enumerate(code.modules)}
    placements = {each: number for number, each in enumerate(code.placements)}
    functions = {(each.module, each.name or each.entry): n for n, each in enumerate(code.functions)}
    for block, owner in owners.items():
        address, old, flags = blocks[block].tolist()
        old_module = code.modules[code.functions[old].module]
        old_name = code.functions[old].name if old_module.name == ANONYMOUS else None
        name, entry = (owner.name, owner.start) if owner else (None, address)
        is_entry = bool(owner) and address == entry
        if name != old_name or (owner and is_entry != bool(flags & BlockFlag.ENTRY)):
            anonymous = Module(ANONYMOUS, None, None, old_module.arch)
            module = _number_of(anonymous, anonymous, modules, code.modules)
            key, row = (module, name or entry), FunctionRecord(module, entry, name)
            function = _number_of(key, row, functions, code.functions)
            placement = _number_of((module, 0), Placement(module, 0), placements, code.placements)
            renamings.append(Renaming(block, function, placement, is_entry))
    code.rename(renamings)


def _number_of(key: object, row: T, numbers: dict[Any, int], table: list[T]) -> int:
    if key not in numbers:
        numbers[key] = len(table)
        table.append(row)
    return numbers[key]


class JitSources:
    """A recording has one position for an address, so one that had several gets none."""

    has_sources = True

    def __init__(self) -> None:
        self._positions: dict[int, tuple[Source, ...]] = {}

    @classmethod
    def by_module(cls, code: Code, owners: Owners) -> dict[int, "JitSources"]:
        found = defaultdict[int, JitSources](cls)
        if any(each and each.lines for each in owners.values()):
            modules = code.block_placements()[0].tolist()
            for block, owner in owners.items():
                if code.modules[modules[block]].name == ANONYMOUS:
                    address, lengths, _ = code.block_code(block)
                    for each in accumulate(lengths[:-1], initial=address):
                        found[modules[block]]._add(each, owner)
        return found

    def sources(self, addresses: Sequence[int]) -> list[tuple[Source, ...]]:
        return [self._positions.get(each, ()) for each in addresses]

    def _add(self, address: int, owner: JitFunction | None) -> None:
        position: tuple[Source, ...] = ()
        if owner and owner.lines:
            index = bisect_right(owner.lines, address - owner.start, key=lambda each: each[0])
            position = (Source(owner.name, *owner.lines[max(index - 1, 0)][1:]),)
        if self._positions.setdefault(address, position) != position:
            self._positions[address] = ()
