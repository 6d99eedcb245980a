"""The instructions of a recording's blocks, as text, with their functions and source lines."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

from emutrace.arch import by_name
from emutrace.store.code import BlockFlag
from emutrace.store.reader import RecordingReader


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


class Disassembler:
    def __init__(self, reader: RecordingReader) -> None:
        self._reader = reader
        self.block = lru_cache(1 << 14)(self._block)

    def _block(self, block_id: int) -> list[Disassembled]:
        code = self._reader.code
        (block,) = code.blocks(block_id, 1)
        address, count, start = (int(block[name]) for name in ("address", "instructions", "code"))
        module, bias = code.placements[block["placement"]]
        second_set = bool(block["flags"] & BlockFlag.SECOND_SET.value)
        decoder = _capstone(code.modules[module].arch, second_set)
        sources, head = self._reader.sources.get(module), count - int(block["tail_instructions"])
        found, at = [], start + count
        for index, length in enumerate(code.pool[start : start + count]):
            data, linked = bytes(code.pool[at : at + length]), (address - bias) % 2**64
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
            address, at = address + length, at + length
        return found
