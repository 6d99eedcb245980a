"""The code that ran: its blocks and their bytes, and the functions and files that they are in."""

import operator
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace import arch
from emutrace.base import c
from emutrace.base.c import BlockFlag
from emutrace.format import chunks
from emutrace.format.facts import ArchName
from emutrace.format.shapes import require

BLOCK, BLOCK_ROW = c.Block.dtype, c.Block.packer()
PACK_BLOCK = BLOCK_ROW.pack
ANONYMOUS = "[anonymous]"  # The module of code that has no file.
STUB_REGION = 0xFFFFFFFE
# A whole machine's first functions only name frames: these, and then its syscalls by number.
STAND_IN_NAMES = ("(untraced callers)", "interrupt", "exception")
PIECE_REGIONS = 0xC0000000  # Plus the function with which some code of no known bounds starts.
UNBOUNDED_REGIONS = 0x80000000  # Plus the module: code with no known bounds is one region.


class Module(NamedTuple):
    name: str
    path: str | None  # None for code in anonymous memory.
    build_id: str | None
    arch: ArchName
    space: Annotated[str, ("user", "kernel", "firmware").__contains__] = "user"


class FunctionRecord(NamedTuple):
    module: int
    entry: int  # Its address in the module's file, as the linker gave it.
    name: str | None


class Placement(NamedTuple):
    module: int
    bias: int  # What loading added to the linker's addresses.


class Renaming(NamedTuple):
    """A block of generated code whose name became known, or proved wrong, after it was stored."""

    block: int
    function: int
    placement: int
    is_entry: bool


class Extent(NamedTuple):
    """How much of each table a reader already has."""

    modules: int = 0
    functions: int = 0
    placements: int = 0
    block_bytes: int = 0
    pool_bytes: int = 0
    renamings: int = 0


@dataclass(eq=False, repr=False)
class _StoredCode:
    modules: list[Module]
    functions: list[FunctionRecord]
    placements: list[Placement]
    aliases: dict[int, list[str]] = field(default_factory=dict)
    third_set: list[int] = field(default_factory=list)
    renamings: list[Renaming] = field(default_factory=list)


@dataclass
class Code:
    """The tables only grow, and an id is an index into one."""

    modules: list[Module] = field(default_factory=list)
    functions: list[FunctionRecord] = field(default_factory=list)
    placements: list[Placement] = field(default_factory=list)
    block_rows: bytearray = field(default_factory=bytearray)
    pool: bytearray = field(default_factory=bytearray)  # Per block: the lengths, then the bytes.
    aliases: dict[int, list[str]] = field(default_factory=dict)  # Other names, by function.
    third_set: set[int] = field(default_factory=set)  # Blocks that also have the flag SECOND_SET.
    renamings: list[Renaming] = field(default_factory=list)

    @property
    def extent(self) -> Extent:
        tables: tuple[Sized, ...] = (
            self.modules,
            self.functions,
            self.placements,
            self.block_rows,
            self.pool,
            self.renamings,
        )
        return Extent(*(len(table) for table in tables))

    @property
    def block_count(self) -> int:
        return len(self.block_rows) // BLOCK.itemsize

    def blocks(self, first: int = 0, count: int = -1) -> NDArray[np.void]:
        return np.frombuffer(self.block_rows, BLOCK, count, first * BLOCK.itemsize).copy()

    def unbounded(self) -> list[int]:
        """Give the programs' functions whose ends no table shows."""
        blocks = self.blocks()
        ids = set(blocks["function"][blocks["flags"] & int(BlockFlag.UNBOUNDED) != 0].tolist())
        return sorted(each for each in ids if self.space(each) == "user")

    def instruction_sets(self, blocks: NDArray[np.void], first: int = 0) -> NDArray[np.int64]:
        """Give the number of each one's, for the blocks from `first` on."""
        sets = np.where(blocks["flags"] & int(BlockFlag.SECOND_SET), 1, 0)
        for each in np.flatnonzero(sets).tolist() if self.third_set else ():
            sets[each] += first + each in self.third_set
        return sets

    def block_code(self, block_id: int) -> tuple[int, bytes, bytes]:
        """Give its address, its instructions' lengths, and their bytes."""
        row = BLOCK_ROW.unpack_from(self.block_rows, block_id * BLOCK.itemsize)
        address, _, _, count, size, *_, at, _ = row
        raw = bytes(self.pool[at : at + count + size])
        return address, raw[:count], raw[count:]

    def rename(self, renamings: Sequence[Renaming]) -> None:
        if not renamings:
            return
        self.renamings += renamings
        ids, functions, placements, is_entry = np.array(renamings, np.int64).T
        is_named = np.array([bool(self.functions[each].name) for each in functions.tolist()], bool)
        modules = np.array([self.functions[each].module for each in functions.tolist()], np.int64)
        blocks = np.frombuffer(self.block_rows, BLOCK)
        kept = blocks["flags"][ids] & int(BlockFlag.SECOND_SET) | int(BlockFlag.RENAMED)
        named = int(BlockFlag.NAMED) | is_entry * int(BlockFlag.ENTRY)
        blocks["flags"][ids] = kept | np.where(is_named, named, int(BlockFlag.UNBOUNDED))
        blocks["region"][ids] = np.where(is_named, functions, UNBOUNDED_REGIONS | modules)
        blocks["function"][ids], blocks["placement"][ids] = functions, placements
        blocks["exit"][ids] &= 0xFF ^ c.EXIT_SPLIT
        blocks["tail_instructions"][ids] = 0

    def function_name(self, function: int) -> str:
        module, entry, name = self.functions[function]
        return name or f"{self.modules[module].name}+{entry:#x}"

    def function_names(self, function: int) -> list[str]:
        return [self.function_name(function), *self.aliases.get(function, ())]

    def module_name(self, function: int) -> str:
        return self.modules[self.functions[function].module].name

    def space(self, function: int) -> str:
        return self.modules[self.functions[function].module].space

    def locate(self, block_id: int, instruction: int) -> tuple[int, Placement]:
        """Give the address of one instruction of a block, and how its file was loaded."""
        (block,) = self.blocks(block_id, 1)
        lengths = self.pool[int(block["code"]) : int(block["code"]) + instruction]
        return int(block["address"]) + sum(lengths), self.placements[block["placement"]]

    def block_placements(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        """Give every block's module, and its bias."""
        rows = np.array(self.placements, np.uint64).reshape(-1, 2)[self.blocks()["placement"]]
        return rows[:, 0], rows[:, 1]

    def instruction_addresses(self) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
        """Give the address of every instruction of every block, and where each block's start."""
        blocks = self.blocks()
        counts = blocks["instructions"].astype(np.int64)
        firsts = np.cumsum(counts) - counts
        places = np.repeat(blocks["code"] - firsts, counts) + np.arange(counts.sum())
        lengths = np.frombuffer(bytes(self.pool), np.uint8)[places].astype(np.uint64)
        offsets = np.cumsum(lengths) - lengths
        return np.repeat(blocks["address"] - offsets[firsts], counts) + offsets, firsts

    def pack_since(self, known: Extent) -> bytes:
        new_functions = range(known.functions, len(self.functions))
        first_block = known.block_bytes // BLOCK.itemsize
        tables = {
            "modules": self.modules[known.modules :],
            "functions": self.functions[known.functions :],
            "placements": self.placements[known.placements :],
            "renamings": self.renamings[known.renamings :],
            "aliases": {n: self.aliases[n] for n in new_functions if n in self.aliases},
            "third_set": sorted(n for n in self.third_set if n >= first_block),
        }
        return chunks.pack(
            chunks.to_json(tables),
            bytes(self.block_rows[known.block_bytes :]),
            bytes(self.pool[known.pool_bytes :]),
        )

    def extend(self, parts: Sequence[bytes]) -> None:
        tables, (blocks, pool) = chunks.tables(parts, _StoredCode, BLOCK, np.uint8)
        self.modules += tables.modules
        self.functions += tables.functions
        self.placements += tables.placements
        self.aliases |= tables.aliases
        require(all(n >= self.block_count for n in tables.third_set))
        self.third_set.update(tables.third_set)
        for rows in (tables.functions, tables.placements):
            require(all(row.module < len(self.modules) for row in rows))
        require(self._fits(blocks, pool))
        self.block_rows += parts[1]
        self.pool += parts[2]
        require(all(map(self._can_rename, tables.renamings)))
        self.rename(tables.renamings)

    def has_frames(self, frames: Iterable[Sequence[int]]) -> bool:
        """Whether these rows of struct stack_entry name only what is here."""
        counts = self.blocks()["instructions"].tolist()
        return all(
            len(frame) == 5
            and (frame[0] == c.NO_BLOCK or (frame[0] < len(counts) and frame[1] < counts[frame[0]]))
            and frame[2] < len(self.functions)
            for frame in frames
        )

    def _can_rename(self, row: Renaming) -> bool:
        """It must stay code of its architecture."""
        counts = (self.block_count, len(self.functions), len(self.placements))
        if any(map(operator.ge, row, counts)):
            return False
        *_, old = BLOCK_ROW.unpack_from(self.block_rows, row.block * BLOCK.itemsize)
        rows = (self.placements[old], self.placements[row.placement], self.functions[row.function])
        return len({self.modules[each.module].arch for each in rows}) == 1

    def _fits(self, blocks: NDArray[np.void], pool: NDArray[np.uint8]) -> bool:
        """Whether new blocks name only what is here, and fill their pool one after the other."""
        counts = blocks["instructions"].astype(np.int64)
        edges = np.append(0, np.cumsum(counts + blocks["size"]))
        if edges[-1] != len(pool) or (blocks["code"] != len(self.pool) + edges[:-1]).any():
            return False
        sums = np.cumsum(np.append(np.uint8(0), pool), dtype=np.uint32)
        is_sound = (
            (sums[edges[:-1] + counts] - sums[edges[:-1]] == blocks["size"])
            & (blocks["tail_instructions"] < counts)
            & (counts <= c.MAX_BLOCK_INSTRUCTIONS)
            & (np.maximum(blocks["function"], blocks["tail_function"]) < len(self.functions))
            & (blocks["placement"] < len(self.placements))
        )
        if not is_sound.all():
            return False
        sets = self.instruction_sets(blocks, self.block_count)
        later = np.column_stack([sets, blocks["placement"], blocks["function"]])[sets > 0]
        return all(
            number < len(arch.by_name(self.modules[module].arch).instruction_sets)
            for number, placement, function in set(map(tuple, later.tolist()))
            for module in (self.placements[placement].module, self.functions[function].module)
        )
