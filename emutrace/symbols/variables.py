"""The variables that an ELF file's symbols name."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emutrace.symbols.demangle import plain_name
from emutrace.symbols.elf import Elf, c_string
from emutrace.symbols.symbol_rows import LAYOUTS

OBJECT, FIRST_RESERVED_SECTION = 1, 0xFF00


class Variable(NamedTuple):
    address: int  # The linker's.
    size: int
    name: str


def variables_in(elf: Elf) -> Iterator[Variable]:
    """Thread-local ones have no single address, and are left out."""
    layout = LAYOUTS[elf.word].newbyteorder(elf.order)
    for table in elf.sections:
        if table.kind not in ("SHT_SYMTAB", "SHT_DYNSYM") or table.link >= len(elf.sections):
            continue
        data, names = elf.contents(table), elf.contents(elf.sections[table.link])
        rows = np.frombuffer(data, layout, len(data) // layout.itemsize)
        is_defined = (rows["section"] > 0) & (rows["section"] < FIRST_RESERVED_SECTION)
        objects = rows[is_defined & (rows["info"] & 0xF == OBJECT)]
        for address, size, name in objects[["value", "size", "name"]].tolist():
            if spelled := c_string(names, name).partition(b"@")[0]:
                yield Variable(address, size or 1, plain_name(spelled))
