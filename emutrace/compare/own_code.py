"""The part of a recording's code that is the program's own, and where it is in the source."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from posixpath import basename
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.names.function_names import source_name
from emutrace.analysis.names.runtime import SYSTEM_FOLDER, SYSTEM_SOURCE, go_library, is_runtime
from emutrace.arch.kinds import InstructionClass, kinds_of
from emutrace.base.c import BlockFlag, Exit
from emutrace.compare.identity import generic_name
from emutrace.format.reader import RecordingReader
from emutrace.format.sources import SourceTable

# In code with no source positions: reserved names, and those of start-up files and templates.
NOT_OWN_NAME = re.compile(
    r"_|std::|core::|alloc::|runtime\.|operator (new|delete)"
    r"|(frame_dummy|(de)?register_tm_clones|call_weak_fn|load_gp|atexit|init_have_lse_atomics)$"
)
# A static link puts the C library behind all else, and these at its head.
LIBC_HEADS = ("__libc_start_call_main", "__libc_start_main")


class Level(NamedTuple):
    function: str
    file: str | None
    line: int

    @property
    def spot(self) -> tuple[str, int]:
        """What stays the same if the source is built in another folder, or for another ABI."""
        return generic_name(self.function), self.line


class Position(NamedTuple):
    levels: tuple[Level, ...] = ()  # The function, then each call inlined there.
    own: tuple[Level, ...] = ()  # Those of them that are not in the system's headers.
    wrapper: str | None = None  # The system's inline function that the last of those called.


class OwnCode:
    """Arrays are by block, or by instruction as in `Code.instruction_addresses`."""

    def __init__(self, reader: RecordingReader) -> None:
        self.reader, self.code = reader, reader.code
        self.blocks = self.code.blocks()
        self.process_images = _program_process_images(reader)
        self.block_modules, biases = self.code.block_placements()
        addresses, self.firsts = self.code.instruction_addresses()
        self.lasts = self.firsts + self.blocks["instructions"] - 1
        self.block_of = np.repeat(np.arange(len(self.blocks)), self.blocks["instructions"])
        self.addresses = addresses - biases[self.block_of]
        self.names = [
            source_name(self.code.function_name(f)) for f in range(len(self.code.functions))
        ]
        self.row_names = self.names  # What each function counts as, in a table of costs.
        self.modules = self._own_modules()
        self.positions = [Position()]
        self.position_ids = np.zeros(len(addresses), np.int64)
        for module in self.modules:
            if table := reader.sources.get(module):
                self._add_positions(table)
        self.is_own = self._own_blocks()

    @property
    def has_sources(self) -> bool:
        return any(each.own for each in self.positions)

    @property
    def is_stripped(self) -> bool:
        """Some linkers export main, which then keeps its name."""
        is_nameless = self.is_own & ~self.has_flag(BlockFlag.NAMED)
        return not self.called or (self.called == {"main"} and bool(is_nameless.any()))

    @cached_property
    def compilers(self) -> frozenset[str]:
        """Empty unless it is known for all the program's own source."""
        found = {compiler for compiler, _ in self._own_units()}
        return frozenset() if "" in found else frozenset(found)

    @property
    def is_unoptimized(self) -> bool:
        return bool(self.compilers) and all("-O0" in each for each in self.compilers)

    @cached_property
    def called(self) -> set[str]:
        """The named functions that were entered."""
        entries = self.is_own & self.has_flag(BlockFlag.ENTRY) & self.has_flag(BlockFlag.NAMED)
        return {self.names[each] for each in np.unique(self.blocks["function"][entries]).tolist()}

    @cached_property
    def inlined(self) -> set[str]:
        return {level.function for each in self.positions for level in each.levels[1:]}

    @property
    def written(self) -> set[str]:
        """The functions of the program's source that ran, called or inlined."""
        inlined = {level.function for each in self.positions for level in each.own[1:]}
        return set(map(generic_name, self.called | inlined))

    @cached_property
    def first_lines(self) -> dict[str, int]:
        """Where functions begin, unless inlined code comes first in them."""
        entries = self.firsts[self.is_own & self.has_flag(BlockFlag.ENTRY)]
        found = (self.positions[n].own for n in np.unique(self.position_ids[entries]).tolist())
        return dict(sorted((own[0].spot for own in found if len(own) == 1), reverse=True))

    @cached_property
    def decides(self) -> NDArray[np.bool_]:
        """Whether an own block ends in a branch that may lead to several places."""
        own, result = np.flatnonzero(self.is_own), np.zeros(len(self.blocks), bool)
        result[own] = self.kinds(self.lasts[own]) & InstructionClass.DECISION != 0
        return result

    @cached_property
    def deciding_spots(self) -> set[tuple[str, int]]:
        return {self.level_at(at).spot for at in self.lasts[self.decides].tolist()}

    def has_code_for(self, level: Level) -> bool:
        """Whether the compiler made any for this line, even if none ran."""
        return level.line in self._coded_lines.get(basename(level.file or ""), ())

    def last_line_of(self, function: str) -> int:
        """Of those that ran."""
        return self._extents.get(function, (0, 0))[1]

    def has_line_in(self, function: str, line: int) -> bool:
        """Whether the line is among those of the function that ran, or near them."""
        first, last = self._extents.get(function, (0, 0))
        return first - 2 <= line <= last

    def has_flag(self, flag: BlockFlag) -> NDArray[np.bool_]:
        return np.asarray(self.blocks["flags"] & flag != 0)

    def ends_in(self, how: Exit) -> NDArray[np.bool_]:
        return np.asarray(self.blocks["exit"] & 3 == how)

    def levels_at(self, instruction: int) -> tuple[Level, ...]:
        """With no source position, there is still the function."""
        block = self.block_of[instruction]
        own = self.positions[int(self.position_ids[instruction])].own
        if own or not self.is_own[block]:
            return own
        return (Level(self.names[self.blocks["function"][block]], None, 0),)

    def level_at(self, own_instruction: int) -> Level:
        return self.levels_at(own_instruction)[-1]

    def lengths(self, instructions: NDArray[np.int64]) -> NDArray[np.uint8]:
        owner = self.block_of[instructions]
        places = self.blocks["code"][owner] + instructions - self.firsts[owner]
        return np.asarray(np.frombuffer(bytes(self.code.pool), np.uint8)[places])

    def bytes_of(self, instructions: NDArray[np.int64]) -> list[bytes]:
        owner, pool = self.block_of[instructions], bytes(self.code.pool)
        blocks, firsts = self.blocks[owner], self.firsts[owner]
        offsets = (self.addresses[instructions] - self.addresses[firsts]).astype(np.int64)
        starts = offsets + blocks["code"] + blocks["instructions"]
        ends = starts + self.lengths(instructions)
        return [pool[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def kinds(self, instructions: NDArray[np.int64]) -> NDArray[np.int64]:
        owner = self.block_of[instructions]
        sets, found = self.code.instruction_sets(self.blocks)[owner], np.zeros(len(owner), np.int64)
        for arch in {each.arch for each in self.code.modules}:
            is_arch = np.array([m.arch == arch for m in self.code.modules])[
                self.block_modules[owner]
            ]
            for number in np.unique(sets[is_arch]).tolist():
                chosen = is_arch & (sets == number)
                found[chosen] = kinds_of(arch, number, self.bytes_of(instructions[chosen]))
        return found

    def is_same_build(self, other: "OwnCode") -> bool:
        pairs = list(zip(self.modules, other.modules, strict=False))
        return bool(pairs) and all(self._is_same_module(a, other, b) for a, b in pairs)

    def _is_same_module(self, module: int, other: "OwnCode", other_module: int) -> bool:
        ours, theirs = self.code.modules[module], other.code.modules[other_module]
        if (ours.arch, ours.build_id) != (theirs.arch, theirs.build_id):
            return False
        if ours.build_id and ours.space != "user":  # It patches itself. A program's may be fixed.
            return True
        a = np.flatnonzero(self.block_modules[self.block_of] == module)
        b = np.flatnonzero(other.block_modules[other.block_of] == other_module)
        _, in_a, in_b = np.intersect1d(self.addresses[a], other.addresses[b], return_indices=True)
        is_known = bool(ours.build_id) or len(in_a) > 0
        return is_known and self.bytes_of(a[in_a]) == other.bytes_of(b[in_b])

    def _own_modules(self) -> list[int]:
        """The program's files; failing those, the system's programs; failing those, the kernel."""
        modules = {n: self.code.modules[n] for n in np.unique(self.block_modules).tolist()}
        if not self.process_images:
            return [n for n, each in modules.items() if each.space != "user"]
        user = {n: m for n, m in modules.items() if m.space == "user" and not is_runtime(m)}
        commands = (
            self.reader.process_table.process_images[each].command for each in self.process_images
        )
        started = {basename(command[0]) for command in commands if command}
        programs = [n for n, each in user.items() if not re.search(r"\.so\b", each.name)]
        private = [n for n, each in user.items() if not SYSTEM_FOLDER.search(each.path or "")]
        if self.reader.process_table.machine:  # Its init and its shell run too.
            programs = [n for n in programs if user[n].name in started] or programs
            private = [n for n in private if n in programs or ".so" in user[n].name]
        return private if set(private) & set(programs) else sorted({*private, *programs})

    def _add_positions(self, table: SourceTable) -> None:
        inside = np.flatnonzero(self.block_modules[self.block_of] == table.module)
        rows = np.searchsorted(table.starts, self.addresses[inside], "right") - 1
        self.position_ids[inside] = np.where(
            rows < 0, 0, table.chain_ids[rows] + len(self.positions)
        )
        texts = [each or "" for each in table.strings]
        go = go_library(texts)
        is_system = {each: each.startswith(go) or SYSTEM_SOURCE.search(each) for each in texts}
        for flat in table.chains:
            triples = zip(flat[::3], flat[1::3], flat[2::3], strict=True)
            levels = tuple(Level(source_name(texts[f]), texts[n], line) for f, n, line in triples)
            own = [depth for depth, each in enumerate(levels) if not is_system[each.file or ""]]
            beneath = levels[own[-1] + 1 :] if own else ()
            wrapper = beneath[0].function if beneath else None
            self.positions.append(Position(levels, tuple(levels[n] for n in own), wrapper))

    def _own_blocks(self) -> NDArray[np.bool_]:
        functions = self.blocks["function"]
        has_own, has_any = (
            np.bincount(self.block_of, np.array(marks)[self.position_ids], len(functions)) > 0
            for marks in zip(*((bool(p.own), bool(p.levels)) for p in self.positions), strict=True)
        )
        is_described = np.bincount(functions, has_any, len(self.code.functions)) > 0
        is_written = np.bincount(functions, has_own, len(self.code.functions)) > 0
        described = set(self.block_modules[has_own].tolist())  # The rest of these was linked in.
        marks = {(f.module, f.name): f.entry for f in self.code.functions if f.name}
        for index, (module, entry, name) in enumerate(self.code.functions):
            if module not in self.modules:
                continue
            heads = [marks[module, each] for each in LIBC_HEADS if (module, each) in marks]
            if heads and entry >= min(heads):
                is_written[index] = False
            elif not is_described[index] and name != "main" and module not in described:
                # In a static link, the cold parts of the C library come before the start-up files.
                is_early = bool(heads) and entry < marks.get((module, "frame_dummy"), 0)
                is_reserved = bool(self.process_images) and NOT_OWN_NAME.match(name or "")
                is_written[index] = not (is_early or is_reserved)
            elif name == "main":
                is_written[index] = True
        return np.asarray(is_written[functions] & ~self.has_flag(BlockFlag.STUB))

    def _own_units(self) -> Iterable[tuple[str, dict[str, list[int]]]]:
        tables = (self.reader.sources.get(module) for module in self.modules)
        units = (unit for table in tables if table for unit in table.units)
        return [unit for unit in units if not all(map(SYSTEM_SOURCE.search, unit[1]))]

    @cached_property
    def _extents(self) -> dict[str, tuple[int, int]]:
        extents: dict[str, tuple[int, int]] = {}
        for name, line in {
            level.spot for each in self.positions for level in each.own if level.line
        }:
            first, last = extents.get(name, (line, line))
            extents[name] = (min(first, line), max(last, line))
        return extents

    @cached_property
    def _coded_lines(self) -> dict[str, set[int]]:
        coded = defaultdict[str, set[int]](set)
        for _, files in self._own_units():
            for file, lines in files.items():
                coded[basename(file)].update(lines)
        return coded


def _program_process_images(reader: RecordingReader) -> set[int]:
    """Those of the program and its children. None, in a machine that was given no program."""
    process_table = reader.process_table
    if process_table.machine is None:
        return set(process_table.process_images)
    process_images, pids = set(), set()
    for process_image in sorted(process_table.process_images.values(), key=lambda each: each.id):
        if process_image.process == process_table.machine.program or process_image.parent in pids:
            process_images.add(process_image.id)
            pids.add(process_image.pid)
    return process_images
