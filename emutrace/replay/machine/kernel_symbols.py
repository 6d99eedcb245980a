"""Gives gdb the names of a kernel that has no ELF file, in a file that holds nothing else."""

import struct
from collections.abc import Sequence
from pathlib import Path

from emutrace.symbols import elf
from emutrace.symbols.kernel import Kernel

HEADER, SECTION = struct.Struct("<7s9xHHIQQQIHHHHHH"), struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
SHT_STRTAB, GLOBAL_OBJECT, GLOBAL_FUNCTION = 3, 0x11, 0x12
TEXT, DATA, SYMBOLS, STRINGS = range(1, 5)
SECTION_NAMES = b"\0.text\0.data\0.symtab\0.strtab\0"


def write_kernel_symbols(kernel: Kernel, path: Path) -> None:
    variables = {each.name: each for each in kernel.variables()}
    strings, symbols = bytearray(SECTION_NAMES), bytearray(SYMBOL.size)

    def add(name: str, kind: int, section: int, address: int, size: int) -> None:
        symbols.extend(SYMBOL.pack(len(strings), kind, 0, section, address, size))
        strings.extend(name.encode() + b"\0")

    for name, address in kernel.names():
        if name in variables:
            add(name, GLOBAL_OBJECT, DATA, address, variables[name].size)
        elif address >= kernel.text[0]:
            add(name, GLOBAL_FUNCTION, TEXT, address, 0)
    start, end = kernel.text
    last = max((each.address + each.size for each in variables.values()), default=end)
    at = HEADER.size + SECTION.size * (STRINGS + 1)
    sections = [
        bytes(SECTION.size),
        _section(
            b".text", elf.SHT_NOBITS, (elf.SHF_ALLOC | elf.SHF_EXECINSTR, start, 0, end - start)
        ),
        _section(
            b".data", elf.SHT_NOBITS, (elf.SHF_ALLOC | elf.SHF_WRITE, end, 0, max(last - end, 0))
        ),
        _section(
            b".symtab", elf.SHT_SYMTAB, (0, 0, at, len(symbols)), (STRINGS, 1, 8, SYMBOL.size)
        ),
        _section(b".strtab", SHT_STRTAB, (0, 0, at + len(symbols), len(strings))),
    ]
    sizes = (HEADER.size, 0, 0, SECTION.size, len(sections), STRINGS)
    header = HEADER.pack(
        b"\x7fELF\2\1\1", elf.ET_EXEC, kernel.machine, 1, 0, 0, HEADER.size, 0, *sizes
    )
    path.write_bytes(b"".join([header, *sections, symbols, strings]))


def _section(
    name: bytes, kind: int, place: Sequence[int], rest: Sequence[int] = (0, 0, 1, 0)
) -> bytes:
    """`place` has its flags, address, offset and size."""
    return SECTION.pack(SECTION_NAMES.index(name), kind, *place, *rest)
