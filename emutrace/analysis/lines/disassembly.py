"""The instructions of a recording's blocks, as text, with their functions and source lines."""

from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from emutrace.arch import by_name
from emutrace.base.c import BlockFlag
from emutrace.format.reader import RecordingReader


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


def text_of(arch: str, instruction_set: int, data: bytes, address: int) -> str:
    for _, size, mnemonic, operands in _capstone(arch, instruction_set).disasm_lite(
        data, address, 1
    ):
        if size == len(data):
            return f"{mnemonic} {operands}".rstrip()
    return ".byte " + ", ".join(f"{each:#04x}" for each in data)  # Capstone lacks some extensions.


class Disassembler:
    def __init__(self, reader: RecordingReader) -> None:
        self._reader = reader
        self.block = lru_cache(1 << 14)(self._block)
        self.layout = lru_cache(1 << 14)(self._layout)

    def _layout(self, block_id: int) -> tuple[str, int, list[bytes], bool]:
        """Its architecture, instruction set and instructions, and whether it is an entry."""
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
        arch, instruction_set, instructions, _ = self.layout(block_id)
        address, count = int(block["address"]), len(instructions)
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
                    text=text_of(arch, instruction_set, data, address),
                    function=code.function_name(function),
                    offset=linked - code.functions[function].entry,
                    module=code.modules[module].name,
                    file=chain[-1].file if chain else None,
                    line=chain[-1].line if chain else None,
                )
            )
            address += len(data)
        return found
