"""Reads the symbols that name code into arrays, without looking at their names."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.arch import symbol_quirks
from emutrace.base.intervals import NO_LIMIT
from emutrace.symbols import elf as tags
from emutrace.symbols.cursor import Cursor
from emutrace.symbols.elf import Elf
from emutrace.symbols.model import DAMAGE

NOTYPE, FUNC, FILE, IFUNC = 0, 2, 4, 10
LOCAL, WEAK = 0, 2
HIDDEN_VERSION = 0x8000
ANY_UNIT = 0

_HEAD, _MIDDLE = [("name", "u4")], [("info", "u1"), ("other", "u1"), ("section", "u2")]
LAYOUTS = {
    4: np.dtype([*_HEAD, ("value", "u4"), ("size", "u4"), *_MIDDLE]),
    8: np.dtype([*_HEAD, *_MIDDLE, ("value", "u8"), ("size", "u8")]),
}
ROW = np.dtype(
    [
        ("start", "u8"),
        ("end", "u8"),  # Equal to start if it has no size.
        ("limit", "u8"),  # The end of its section.
        ("name", "i8"),
        ("unit", "i4"),  # The object file of a local symbol, or ANY_UNIT.
        ("kind", "u1"),
        ("binding", "u1"),
        ("obsolete", "?"),  # Kept only for programs linked against an old version.
    ],
    align=True,
)


class Symbols(NamedTuple):
    rows: NDArray[Any]
    names: bytes

    def joined(self, other: "Symbols") -> "Symbols":
        moved = other.rows.copy()
        moved["name"] += len(self.names)
        return Symbols(np.concatenate([self.rows, moved]), self.names + other.names)


NO_SYMBOLS = Symbols(np.empty(0, ROW), b"")


def static_symbols(elf: Elf | None) -> Symbols:
    return _code_symbols(elf, *elf.symbol_table(tags.SHT_SYMTAB), b"") if elf else NO_SYMBOLS


def dynamic_symbols(elf: Elf) -> Symbols:
    versions = elf.contents(elf.section(b".gnu.version"))
    symbols = _code_symbols(elf, *elf.symbol_table(tags.SHT_DYNSYM), versions)
    if not len(symbols.rows):
        with suppress(*DAMAGE):
            return _from_dynamic_segment(elf)
    return symbols


def _from_dynamic_segment(elf: Elf) -> Symbols:
    def table(tag: int, size: int) -> bytes:
        address = elf.dynamic.get(tag)
        return b"" if address is None else elf.loaded(address, size)

    count = _count_dynamic_symbols(elf)
    return _code_symbols(
        elf,
        table(tags.DT_SYMTAB, count * LAYOUTS[elf.word].itemsize),
        table(tags.DT_STRTAB, elf.dynamic[tags.DT_STRSZ]),
        table(tags.DT_VERSYM, count * 2),
    )


def _count_dynamic_symbols(elf: Elf) -> int:
    """Without section headers, only a hash table tells how many symbols there are."""
    if (address := elf.dynamic.get(tags.DT_GNU_HASH)) is None:
        header = elf.loaded(elf.dynamic[tags.DT_HASH], 8)
        return Cursor(header, elf.order, at=4).unsigned(4)
    table = Cursor(elf.loaded(address), elf.order)
    buckets, first, bloom_words, _ = table.unpack("IIII")
    table.take(bloom_words * elf.word)
    last = int(np.frombuffer(table.take(4 * buckets), elf.order + "u4").max())
    if last < first:
        return first
    table.at += 4 * (last - first)
    while not table.unsigned(4) & 1:  # The low bit ends a chain.
        last += 1
    return last + 1


def _code_symbols(elf: Elf, data: bytes, names: bytes, versions: bytes) -> Symbols:
    if not names:
        return NO_SYMBOLS
    layout = LAYOUTS[elf.word].newbyteorder(elf.order)
    table = np.frombuffer(data, layout, len(data) // layout.itemsize)
    kind = table["info"] & 0xF
    limit = _code_limits(elf)[table["section"]]
    # With no section headers to say what is code, only a symbol's type does.
    wanted = (kind == FUNC) | (kind == IFUNC) | ((kind == NOTYPE) & bool(elf.sections))
    wanted &= (table["value"] < limit) & _is_real_name(table["name"], names)
    index = np.flatnonzero(wanted)
    kept = table[index]

    rows = np.zeros(len(kept), ROW)
    rows["start"] = kept["value"] & np.uint64(NO_LIMIT - symbol_quirks(elf.machine).mode_bits)
    rows["limit"] = limit[index]
    rows["end"] = rows["start"] + np.minimum(kept["size"], rows["limit"] - rows["start"])
    rows["name"] = kept["name"]
    # Linkers list hidden symbols and those of LTO as locals of a file with no name.
    is_named_file = np.append(False, _is_real_name(table["name"][kind == FILE], names))
    units = np.cumsum(kind == FILE)[index]
    rows["unit"] = np.where(is_named_file[units] & (kept["info"] >> 4 == LOCAL), units, ANY_UNIT)
    rows["kind"] = kind[index]
    rows["binding"] = kept["info"] >> 4
    if len(versions) == 2 * len(table):
        rows["obsolete"] = np.frombuffer(versions, elf.order + "u2")[index] >= HIDDEN_VERSION
    return Symbols(rows, names)


def _code_limits(elf: Elf) -> NDArray[np.uint64]:
    """By section index, where that section ends if it holds code, and otherwise zero."""
    limits = np.zeros(1 << 16, np.uint64)
    if not elf.sections:
        limits[1 : tags.SHN_LORESERVE] = NO_LIMIT
    for index, section in enumerate(elf.sections):
        if section.is_code:
            limits[index] = min(section.address + section.size, NO_LIMIT)
    return limits


def _is_real_name(offsets: NDArray[Any], names: bytes) -> NDArray[np.bool_]:
    """False for no name, mapping symbols ($x, $t.1, $xrv64i) and the assembler's labels (.L3)."""
    letters = np.frombuffer(names, np.uint8)
    first, second = (letters.take(offsets.astype(np.int64) + n, mode="clip") for n in (0, 1))
    is_mapping = (first == ord("$")) & np.isin(second, list(b"adtx"))
    is_label = (first == ord(".")) & (second == ord("L"))
    return np.asarray((first != 0) & ~is_mapping & ~is_label)
