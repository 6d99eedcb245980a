"""Turns the blocks that QEMU translates into the recording's: named, classified, and stored once
however many processes run them."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from emutrace import symbols
from emutrace.arch import Arch, Effect
from emutrace.arch.base import signed
from emutrace.base import c
from emutrace.base.c import BlockFlag, Exit
from emutrace.capture.modules import OpenModule
from emutrace.format import code as layout
from emutrace.format.code import Code, FunctionRecord, Placement

ENTRY, STUB, NAMED, UNBOUNDED, SECOND_SET, JOINS, KERNEL, _ = (int(flag) for flag in BlockFlag)
CALL, JUMP = int(Exit.CALL), int(Exit.JUMP)
THREAD_JOINS = {
    "pthread_join",
    "pthread_tryjoin_np",
    "pthread_timedjoin_np",
    "pthread_clockjoin_np",
    "thrd_join",
}
LINK_INSTRUCTIONS, LINK_BYTES = 3, 16  # The most that a call by a jump takes.


class Translation(NamedTuple):
    address: int
    instructions: int
    instruction_set: int
    raw: bytes  # The instructions' lengths, then their bytes.


class _Effects(dict[bytes, tuple[int, int]]):
    """They are plain tuples, which unpack several times as fast as named ones."""

    def __init__(self, classify: Callable[[bytes], Effect]) -> None:
        self._classify = classify

    def __missing__(self, instruction: bytes) -> tuple[int, int]:
        effect = self[instruction] = self._classify(instruction)[:]
        return effect


class _Owner(NamedTuple):
    """What the blocks of one function have in common."""

    function: int
    region: int
    flags: int
    entry_flags: int


class BlockTable:
    """The guest waits for this once its ring is full, so what runs per block is kept short."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self.block_count = 0
        self._blocks: dict[tuple[int, int, Translation], int] = {}
        self._functions: dict[tuple[int, int, str | None], int] = {}
        self._owners: dict[tuple[int, symbols.FunctionSymbol], _Owner] = {}
        self._placements: dict[tuple[int, int], int] = {}
        self._effects: dict[object, _Effects] = {}

    def block_id(self, arch: Arch, module: OpenModule, base: int, block: Translation) -> int:
        """`base` is as in a Mapping."""
        key = (module.id, base, block)
        known = self._blocks.get(key)
        if known is None:
            known = self._blocks[key] = self.add_block(arch, module, base, block)
        return known

    def add_block(self, arch: Arch, module: OpenModule, base: int, block: Translation) -> int:
        """Give it an id of its own, even if it is like another."""
        address, count, instruction_set, raw = block
        linked = module.address_of(address - base) % 2**64
        classify = arch.instruction_sets[instruction_set].classify
        effects = self._effects.get(classify)
        if effects is None:
            effects = self._effects[classify] = _Effects(classify)
        at, stack_delta, exit_bits, delta, delta_before = count, 0, 0, 0, 0
        for length in raw[:count]:
            delta_before = delta
            exit_bits, delta = effects[raw[at : (at := at + length)]]
            stack_delta += delta
        size = at - count
        if not 0 < count <= c.MAX_BLOCK_INSTRUCTIONS or at > len(raw):
            raise ValueError("QEMU makes no such block")

        found, limit = module.function_at(linked)
        owner = found and self._owners.get((module.id, found))
        function, region, flags, entry_flags = owner or self._owner(module, found, linked)
        tail_function = tail_count = 0
        if found and found.entry == linked:
            flags |= entry_flags
        elif found and found.loose:  # A frame may go on here, but a call is of another function.
            function = self._function(module, symbols.FunctionSymbol(None, linked))
            flags = flags & ~NAMED | UNBOUNDED
        if flags & UNBOUNDED and module.image:
            region = self._piece(module, module.image.piece_at(linked), found) or region
        if not flags & STUB and (exit_bits == JUMP or (delta_before < 0 and exit_bits != CALL)):
            ending = raw[count:at]
            if count < LINK_INSTRUCTIONS and module.image:  # An interrupt may have cut the idiom.
                ending = module.image.code_before(linked, LINK_BYTES) + ending
            if arch.instruction_sets[instruction_set].links(ending, address + size):
                exit_bits = CALL
        if flags & STUB:
            exit_bits = JUMP
        elif linked + size > limit:
            tail_function, tail_count = self._tail(module, linked, raw[:count])
            exit_bits |= c.EXIT_SPLIT if tail_count else 0

        code = self._code
        if instruction_set > 1:
            code.third_set.add(code.block_count)
        code.block_rows += layout.PACK_BLOCK(
            address,
            region,
            stack_delta and signed(stack_delta, 32),
            count,
            size,
            exit_bits,
            flags | bool(instruction_set) * SECOND_SET,
            tail_count,
            function,
            tail_function,
            len(code.pool),
            self._placement(module.id, (address - linked) % 2**64),
        )
        code.pool += raw[:at]
        self.block_count += 1
        return self.block_count - 1

    def _owner(
        self, module: OpenModule, found: symbols.FunctionSymbol | None, linked: int
    ) -> _Owner:
        space = KERNEL * (self._code.modules[module.id].space == "kernel")
        if found is None:
            region = layout.UNBOUNDED_REGIONS | module.id
            return _Owner(
                self._function(module, symbols.FunctionSymbol(None, linked)),
                region,
                space | UNBOUNDED,
                0,
            )
        function = self._function(module, found)
        if found.stub:
            owner = _Owner(function, layout.STUB_REGION, space | STUB, 0)
        else:
            entry_flags = ENTRY | JOINS * (found.name in THREAD_JOINS)
            region = function | c.APART_REGIONS * found.apart
            owner = _Owner(function, region, space | NAMED * bool(found.name), entry_flags)
        self._owners[module.id, found] = owner
        return owner

    def _piece(
        self, module: OpenModule, start: int | None, found: symbols.FunctionSymbol | None
    ) -> int:
        """Give the region of a piece of code without bounds, or 0 if it needs none of its own."""
        if start is None or (found and start <= found.entry):
            return 0
        return layout.PIECE_REGIONS | self._function(module, symbols.FunctionSymbol(None, start))

    def _tail(self, module: OpenModule, linked: int, lengths: bytes) -> tuple[int, int]:
        """Give the function that the block runs on into, and how many instructions are its."""
        starts = list(accumulate(lengths[:-1], initial=linked))
        last, _ = module.function_at(starts[-1])
        if last is None or last.stub or last.entry not in starts[1:]:
            return 0, 0
        return self._function(module, last), len(starts) - starts.index(last.entry)

    def _function(self, module: OpenModule, found: symbols.FunctionSymbol) -> int:
        """A compiler's copies of a function are one, with the entry of the first that ran."""
        key = (module.id, found.entry if found.original is None else found.original, found.name)
        known = self._functions.get(key)
        if known is None:
            known = self._functions[key] = len(self._code.functions)
            self._code.functions.append(FunctionRecord(module.id, found.entry, found.name))
            if found.aliases:
                self._code.aliases[known] = list(found.aliases)
        return known

    def _placement(self, module: int, bias: int) -> int:
        known = self._placements.get((module, bias))
        if known is None:
            known = self._placements[module, bias] = len(self._code.placements)
            self._code.placements.append(Placement(module, bias))
        return known
