"""The instructions of a recording's blocks, as text, with their functions and source lines."""

import re
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from emutrace.analysis.flow_graph import Step
from emutrace.arch import Exit, by_name
from emutrace.store.code import BlockFlag
from emutrace.store.reader import RecordingReader

ORIGIN = 1 << 30  # Capstone gives some targets as offsets. Seen from here, those stand out.
TARGET = re.compile(r"[ #](-?(?:0x[0-9a-f]+|\d))$")


class Disassembled(NamedTuple):
    address: int
    data: bytes
    text: str
    function: str
    offset: int  # From the function's entry.
    module: str
    file: str | None  # Of the innermost code, where calls were inlined.
    line: int | None


@cache
def _capstone(arch: str, instruction_set: int) -> Any:
    return by_name(arch).instruction_sets[instruction_set].disassembler()


def _text(decoder: Any, data: bytes, address: int) -> str:
    for _, size, mnemonic, operands in decoder.disasm_lite(data, address, 1):
        if size == len(data):
            return f"{mnemonic} {operands}".rstrip()
    return ".byte " + ", ".join(f"{each:#04x}" for each in data)  # Capstone lacks some extensions.


@lru_cache(1 << 16)
def _way_on(arch: str, instruction_set: int, data: bytes) -> tuple[bool, int | None, bool, bool]:
    """The fields of a Step that its bytes tell, with the target as an offset."""
    chosen = by_name(arch).instruction_sets[instruction_set]
    how, text = chosen.classify(data).exit, _text(_capstone(arch, instruction_set), data, ORIGIN)
    if how != Exit.PLAIN or not re.match(chosen.grammar.branch, f"{text} "):
        repeats = how == Exit.PLAIN and text.startswith("rep")
        return how in (Exit.PLAIN, Exit.CALL), None, repeats, how == Exit.INDIRECT_JUMP
    number = int(found[1], 0) if (found := TARGET.search(text)) else None
    offset = number and number - ORIGIN * (number > ORIGIN // 2)
    return bool(re.match(chosen.grammar.decision, text)), offset, False, False


class Disassembler:
    def __init__(self, reader: RecordingReader) -> None:
        self._reader = reader
        self.block = lru_cache(1 << 14)(self._block)
        self._layout = lru_cache(1 << 14)(self._read_layout)

    def step(self, block_id: int, index: int, address: int, count: int) -> Step:
        """Describe one instruction of a block, which the linker put at that address."""
        arch, instruction_set, instructions, is_entry = self._layout(block_id)
        step = address, len(instructions[index]), count, is_entry and not index
        if index + 1 < len(instructions):  # Whatever passes control on ends its block.
            return Step(*step)
        goes_on, offset, *rest = _way_on(arch, instruction_set, instructions[index])
        return Step(*step, goes_on, None if offset is None else address + offset, *rest)

    def _read_layout(self, block_id: int) -> tuple[str, int, list[bytes], bool]:
        code = self._reader.code
        (block,) = blocks = code.blocks(block_id, 1)
        start, count = int(block["code"]), int(block["instructions"])
        edges = pairwise(accumulate(code.pool[start : start + count], initial=start + count))
        arch = code.modules[code.placements[block["placement"]].module].arch
        (instruction_set,) = code.instruction_sets(blocks, block_id).tolist()
        instructions = [bytes(code.pool[first:end]) for first, end in edges]
        return arch, instruction_set, instructions, bool(block["flags"] & BlockFlag.ENTRY.value)

    def _block(self, block_id: int) -> list[Disassembled]:
        code = self._reader.code
        (block,) = code.blocks(block_id, 1)
        arch, instruction_set, instructions, _ = self._layout(block_id)
        address, count, decoder = (
            int(block["address"]),
            len(instructions),
            _capstone(arch, instruction_set),
        )
        module, bias = code.placements[block["placement"]]
        sources, head = self._reader.sources.get(module), count - int(block["tail_instructions"])
        found = []
        for index, data in enumerate(instructions):
            linked = (address - bias) % 2**64
            function = int(block["function" if index < head else "tail_function"])
            chain = sources.at(linked) if sources else ()
            found.append(
                Disassembled(
                    address=address,
                    data=data,
                    text=_text(decoder, data, address),
                    function=code.function_name(function),
                    offset=linked - code.functions[function].entry,
                    module=code.modules[module].name,
                    file=chain[-1].file if chain else None,
                    line=chain[-1].line if chain else None,
                )
            )
            address += len(data)
        return found
