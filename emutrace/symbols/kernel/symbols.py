"""Symbols, whichever table they come from, and finding one by its name."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from emutrace.symbols.elf import SHT_SYMTAB, Elf, c_string
from emutrace.symbols.symbol_rows import FILE, LAYOUTS

SECTION = 3
GLOBAL = 1
# Suffixes that only keep a static name apart from others; the arguments are unchanged.
RENAMING = re.compile(rb"(\.(llvm|__uniq|lto_priv)\.[0-9A-F]+)+$")
# Mapping symbols and the assembler's labels, also in the parts that are linked under a prefix.
LABEL = re.compile(rb"(__kvm_nvhe_|__pi_|__efistub_)?(\$|\.L|L0\x01)|$")
PADDING = (b"__pfx_", b"__cfi_", b"__pi___pfx_", b"__pi___cfi_")
BOOKKEEPING = (b"__ksymtab_", b"__kstrtab", b"__crc_", b"__kcfi_typeid_", b"__UNIQUE_ID_")


class Symbol(NamedTuple):
    name: bytes
    address: int
    is_global: bool = False  # Neither static nor weak.
    size: int = 0  # If known.


def elf_symbols(table: bytes, names: bytes) -> list[Symbol]:
    """What a 64-bit little-endian symbol table defines."""
    rows = np.frombuffer(table, LAYOUTS[8], len(table) // LAYOUTS[8].itemsize)
    rows = rows[(rows["section"] != 0) & ~np.isin(rows["info"] & 0xF, (SECTION, FILE))]
    return [
        Symbol(c_string(names, name)[:1024], address, info >> 4 == GLOBAL, size)
        for name, info, _, _, address, size in rows.tolist()
    ]


def symbols_of(elf: Elf | None) -> list[Symbol]:
    """Without sizes, so that names are the same as from kallsyms, which has none."""
    if elf is None or (elf.word, elf.order) != (8, "<"):
        return []
    return [Symbol(*symbol[:3]) for symbol in elf_symbols(*elf.symbol_table(SHT_SYMTAB))]


class Strings:
    """A list of byte strings that is usable straight from the cache."""

    def __init__(self, text: bytes, bounds: bytes) -> None:
        self._text, self._bounds = text, memoryview(bounds).cast("I")

    @staticmethod
    def pack(strings: Sequence[bytes]) -> list[bytes]:
        bounds = np.cumsum([0, *map(len, strings)], dtype=np.uint32)
        return [b"".join(strings), bounds.tobytes()]

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> bytes:
        return self._text[self._bounds[index] : self._bounds[index + 1]]


class NameIndex:
    def __init__(self, parts: Sequence[bytes]) -> None:
        self._names = Strings(parts[0], parts[1])
        self._addresses = memoryview(parts[2]).cast("Q")

    @staticmethod
    def pack(symbols: Iterable[Symbol]) -> list[bytes]:
        """A name that several symbols have means the global one, or else the first."""
        addresses: dict[bytes, int] = {}
        for name, address, is_global, _ in symbols:
            if name.startswith(PADDING + BOOKKEEPING) or LABEL.match(name):
                continue
            if b"." in name and (renamed := RENAMING.search(name)):
                name, is_global = name[: renamed.start()], False
            if is_global or name not in addresses:
                addresses[name] = address
        names = sorted(addresses)
        return [*Strings.pack(names), np.array([addresses[n] for n in names], np.uint64).tobytes()]

    def address_of(self, name: bytes) -> int | None:
        found, address = next(self.starting(name), (None, None))
        return address if found == name else None

    def starting(self, prefix: bytes) -> Iterator[tuple[bytes, int]]:
        for index in range(bisect_left(self._names, prefix), len(self._names)):
            if not (name := self._names[index]).startswith(prefix):
                return
            yield name, self._addresses[index]
