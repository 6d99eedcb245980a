"""Turns the blocks that QEMU translates into the recording's: named, classified, and stored once
however many processes run them."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from emutrace.arch import Arch, Effect, Exit
from emutrace.arch.base import signed
from emutrace.store import code as layout
from emutrace.store.code import BlockFlag, Code, Function, Placement
from emutrace.tracing.modules import OpenModule

ENTRY, STUB, NAMED, UNBOUNDED, SECOND_SET, JOINS, KERNEL = (int(flag) for flag in BlockFlag)
THREAD_JOINS = {
    "pthread_join",
    "pthread_tryjoin_np",
    "pthread_timedjoin_np",
    "pthread_clockjoin_np",
    "thrd_join",
}


class Translation(NamedTuple):
    address: int
    instructions: int
    instruction_set: int
    raw: bytes  # The instructions' lengths, then their bytes.


class _Effects(dict[bytes, Effect]):
    def __init__(self, classify: Callable[[bytes], Effect]) -> None:
        self._classify = classify

    def __missing__(self, instruction: bytes) -> Effect:
        effect = self[instruction] = self._classify(instruction)
        return effect


class Codebook:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._blocks: dict[tuple[int, int, Translation], int] = {}
        self._functions: dict[Function, int] = {}
        self._placements: dict[tuple[int, int], int] = {}
        self._effects: dict[object, _Effects] = {}

    def block_id(self, arch: Arch, module: OpenModule, base: int, block: Translation) -> int:
        """`base` is as in a Mapping."""
        key = (module.id, base, block)
        known = self._blocks.get(key)
        if known is None:
            self._define(arch, module, module.address_of(block.address - base), block)
            known = self._blocks[key] = len(self._blocks)
        return known

    def _define(self, arch: Arch, module: OpenModule, linked: int, block: Translation) -> None:
        address, count, instruction_set, raw = block
        classify = arch.instruction_sets[instruction_set].classify
        effects = self._effects.get(classify)
        if effects is None:
            effects = self._effects[classify] = _Effects(classify)
        at, stack_delta, how = count, 0, Exit.PLAIN
        for length in raw[:count]:
            how, delta = effects[raw[at : at + length]]
            stack_delta += delta
            at += length
        size, exit_bits = at - count, int(how)

        found, limit = module.function_at(linked)
        tail_function = tail_count = 0
        if found is None:
            function = self._function(module, linked, None)
            region, flags = layout.UNBOUNDED_REGIONS | module.id, UNBOUNDED
        elif found.stub:
            function = self._function(module, found.entry, found.name)
            region, flags, exit_bits = layout.STUB_REGION, STUB, Exit.INDIRECT_JUMP
        else:
            region = function = self._function(module, found.entry, found.name)
            flags = (found.entry == linked) * ENTRY | (found.name is not None) * NAMED
            flags |= (found.entry == linked and found.name in THREAD_JOINS) * JOINS
        if linked + size > limit and not flags & STUB:
            tail_function, tail_count = self._tail(module, linked, raw[:count])
            exit_bits |= layout.EXIT_SPLIT if tail_count else 0

        code = self._code
        flags |= instruction_set * SECOND_SET | (code.modules[module.id].space == "kernel") * KERNEL
        code.block_table += layout.PACK_BLOCK(
            *(address, region, signed(stack_delta, 32), count, size, exit_bits, flags),
            *(tail_count, function, tail_function, len(code.pool)),
            self._placement(module.id, (address - linked) % 2**64),
        )
        code.pool += raw[:at]

    def _tail(self, module: OpenModule, linked: int, lengths: bytes) -> tuple[int, int]:
        """Give the function that the block runs on into, and how many instructions are its."""
        starts = list(accumulate(lengths[:-1], initial=linked))
        last, _ = module.function_at(starts[-1])
        if last is None or last.stub or last.entry not in starts[1:]:
            return 0, 0
        return self._function(module, last.entry, last.name), len(starts) - starts.index(last.entry)

    def _function(self, module: OpenModule, entry: int, name: str | None) -> int:
        function = Function(module.id, entry, name)
        known = self._functions.get(function)
        if known is None:
            known = self._functions[function] = len(self._code.functions)
            self._code.functions.append(function)
        return known

    def _placement(self, module: int, bias: int) -> int:
        known = self._placements.get((module, bias))
        if known is None:
            known = self._placements[module, bias] = len(self._code.placements)
            self._code.placements.append(Placement(module, bias))
        return known
