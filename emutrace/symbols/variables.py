"""The variables that an ELF file's symbols name."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emutrace.symbols.demangle import plain_name
from emutrace.symbols.elf import SHN_LORESERVE, SHT_DYNSYM, SHT_SYMTAB, Elf, c_string
from emutrace.symbols.symbol_rows import LAYOUTS

OBJECT = 1


class VariableSymbol(NamedTuple):
    address: int  # The linker's.
    size: int
    name: str


def variables_in(elf: Elf) -> Iterator[VariableSymbol]:
    """Thread-local ones have no single address, and are left out."""
    layout = LAYOUTS[elf.word].newbyteorder(elf.order)
    for data, names in map(elf.symbol_table, (SHT_DYNSYM, SHT_SYMTAB)):
        rows = np.frombuffer(data, layout, len(data) // layout.itemsize)
        is_defined = (rows["section"] > 0) & (rows["section"] < SHN_LORESERVE)
        objects = rows[is_defined & (rows["info"] & 0xF == OBJECT)]
        for address, size, name in objects[["value", "size", "name"]].tolist():
            if spelled := c_string(names, name).partition(b"@")[0]:
                yield VariableSymbol(address, size or 1, plain_name(spelled))
