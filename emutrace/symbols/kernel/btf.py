"""Finds and reads the BTF in which a kernel describes its own types."""

import re
import struct
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple

from emutrace.symbols.kernel.layouts import ENUM, NO_LAYOUT, STRUCT, TypeLayout, TypeMember, Types
from emutrace.symbols.model import DAMAGE

# The magic number, version 1, no flags, the header's length, and types that start at once.
HEADER = re.compile(rb"\x9f\xeb\x01\0[\x18-\x40]\0\0\0\0\0\0\0")
MAX_CANDIDATES = 16
MAX_DEPTH = 64
MAX_NAME = 256
POINTER_SIZE = 8
VOID = 0

INT, POINTER, ARRAY, STRUCTURE, UNION, ENUM32, TYPEDEF, FLOAT, ENUM64 = 1, 2, 3, 4, 5, 6, 8, 16, 19
TRANSPARENT = {TYPEDEF, 9, 10, 11, 18}  # Also volatile, const, restrict and tags.
SIZED = {INT, STRUCTURE, UNION, ENUM32, FLOAT, ENUM64}
LAST_KIND = ENUM64
# By kind, the words behind a type's first three: once, and for each of its items.
FIXED_WORDS = {INT: 1, ARRAY: 3, 14: 1, 17: 1}
ITEM_WORDS = {STRUCTURE: 3, UNION: 3, ENUM32: 2, 13: 2, 15: 3, ENUM64: 3}


class BtfType(NamedTuple):
    kind: int
    name: int
    flag: bool  # Of a structure: offsets hold widths too. Of an enumeration: it is signed.
    size_or_type: int
    words: memoryview


def btf_types(data: bytes) -> Types | None:
    """The types of the kernel itself, not those of a BPF program that is built into it."""
    for header in islice(HEADER.finditer(data), MAX_CANDIDATES):
        with suppress(*DAMAGE):
            length, _, size, names_at, names_size = struct.unpack_from(
                "<4x5I", data, header.start()
            )
            start = header.start() + length
            names = data[start + names_at : start + names_at + names_size]
            if len(names) == names_size and names[:1] == b"\0" and b"\0task_struct\0" in names:
                records = data[start : start + size]
                return Btf(records[: len(records) // 4 * 4], names).types()
    return None


class Btf:
    def __init__(self, data: bytes, names: bytes) -> None:
        self._names = names
        # Chains of types may be long, and every member may lead into one.
        self._resolved, self._size = cache(self._find_resolved), cache(self._find_size)
        words, at = memoryview(data).cast("I"), 0
        self._records = [BtfType(0, 0, False, 0, words[:0])]  # void
        while at < len(words):
            name, info, size_or_type = words[at : at + 3]
            kind = info >> 24 & 0x7F
            if not 0 < kind <= LAST_KIND:
                break  # A newer kind, of unknown length. The types before it still hold.
            start = at + 3
            at = start + FIXED_WORDS.get(kind, 0) + ITEM_WORDS.get(kind, 0) * (info & 0xFFFFFF)
            self._records.append(
                BtfType(kind, name, info >> 31 == 1, size_or_type, words[start:at])
            )

    def types(self) -> Types:
        layouts: dict[int, TypeLayout] = {}
        tags: dict[bytes, int] = {}
        typedefs: dict[bytes, int] = {}
        for number, record in enumerate(self._records):
            with suppress(*DAMAGE):
                if record.kind in (STRUCTURE, UNION):
                    layouts[number] = TypeLayout(record.size_or_type, self._members(record))
                elif record.kind in (ENUM32, ENUM64) and len(record.words):
                    layouts[number] = TypeLayout(record.size_or_type, self._enumerators(record))
                elif record.kind != TYPEDEF:
                    continue
                if name := self._name(record.name):
                    target = self._resolved(number)
                    space = ENUM if self._records[target].kind in (ENUM32, ENUM64) else STRUCT
                    (tags if target == number else typedefs).setdefault(space + name, target)
        return Types(layouts, typedefs | tags)

    def _name(self, offset: int) -> bytes:
        return self._names[offset : offset + MAX_NAME].partition(b"\0")[0]

    def _find_resolved(self, number: int) -> int:
        for _ in range(MAX_DEPTH):
            if (record := self._records[number]).kind not in TRANSPARENT:
                return number
            number = record.size_or_type
        return VOID  # It is defined by itself.

    def _find_size(self, number: int) -> int:
        count = 1
        for _ in range(MAX_DEPTH):
            record = self._records[self._resolved(number)]
            if record.kind != ARRAY:
                size = record.size_or_type if record.kind in SIZED else POINTER_SIZE
                return count * size & 0xFFFF_FFFF
            number, count = record.words[0], count * record.words[2]
        return 0  # It is an array of itself.

    def _members(self, record: BtfType) -> list[TypeMember]:
        """Bit fields are left out: they have no byte offset."""
        members = []
        for name, number, bits in struct.iter_unpack("III", record.words):
            if bits % 8 == 0 and not (record.flag and bits >> 24):
                with suppress(*DAMAGE):
                    inner = self._resolved(number)
                    layout = inner if self._records[inner].kind in (STRUCTURE, UNION) else NO_LAYOUT
                    if inner != VOID:
                        size = self._size(inner)
                        members.append(TypeMember(self._name(name), bits // 8, size, layout))
        return members

    def _enumerators(self, record: BtfType) -> list[TypeMember]:
        row = "<Iq" if record.kind == ENUM64 else "<Ii" if record.flag else "<II"
        return [
            TypeMember(self._name(n), value) for n, value in struct.iter_unpack(row, record.words)
        ]
