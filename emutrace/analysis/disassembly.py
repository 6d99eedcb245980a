"""The instructions of a recording's blocks, as text, with their functions and source lines."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

from emutrace.analysis.values import guest_named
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
    import capstone  # type: ignore[import-untyped]

    family, *modes = guest_named(arch).instruction_sets[instruction_set].capstone.split()
    mode = sum(getattr(capstone, f"CS_MODE_{each}") for each in modes)
    return capstone.Cs(getattr(capstone, f"CS_ARCH_{family}"), mode)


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
                    *(address, data, _text(decoder, data, address), code.function_name(function)),
                    *(linked - code.functions[function].entry, code.modules[module].name),
                    *(chain[-1][1:] if chain else (None, None)),
                )
            )
            address, at = address + length, at + length
        return found
