"""The debug sections of one file, and the units in them."""

from contextlib import suppress
from functools import cache, cached_property, lru_cache

from emutrace.base.intervals import interval_at
from emutrace.symbols.cursor import Cursor
from emutrace.symbols.dwarf import forms
from emutrace.symbols.dwarf.forms import Abbreviation, Encoding, Value, attribute_code
from emutrace.symbols.elf import MAX_INFLATED, Elf, Reader
from emutrace.symbols.model import DAMAGE, MAX_STRING

Entry = dict[int, Value]  # A debugging information entry's values, by attribute.

STR_OFFSETS_BASE, ADDR_BASE = attribute_code("str_offsets_base"), attribute_code("addr_base")
EXTRA_HEADER_BYTES = {4: 8, 5: 8}  # By unit type: the id of a skeleton or split unit.


class DebugInfo:
    """Loads each section when it is first needed."""

    def __init__(self, elf: Elf, shared: "DebugInfo | None" = None) -> None:
        self.elf = elf
        self.shared = shared  # What dwz moved to another file.
        self.ranges_read = 0
        self.reader = cache(self._reader)
        self.whole = cache(self._whole)
        self.unit = lru_cache(maxsize=64)(self._unit)
        self.abbreviations = lru_cache(maxsize=64)(self._abbreviations)

    def _reader(self, name: str) -> Reader:
        return self.elf.reader(self.elf.debug_section(name))

    def _whole(self, name: str) -> bytes:
        return self.reader(name)(0, MAX_INFLATED)

    def _unit(self, offset: int) -> "Unit":
        return Unit(self, offset)

    def _abbreviations(self, offset: int, encoding: Encoding) -> dict[int, Abbreviation]:
        return forms.read_abbreviations(self.whole("abbrev"), offset, encoding)

    def cursor(self, name: str, offset: int) -> Cursor:
        return Cursor(self.whole(name), self.elf.order, offset)

    def record(self, name: str, offset: int) -> tuple[Cursor, int]:
        """The record at offset, with a cursor behind its length; and the size of its offsets."""
        read = self.reader(name)
        head = Cursor(read(offset, 12), self.elf.order)
        size, offset_size = head.record()
        return Cursor(read(offset, size), self.elf.order, head.at), offset_size

    def string(self, name: str, offset: int) -> bytes:
        text, ended, _ = self.reader(name)(offset, 512).partition(b"\0")
        return text if ended else self.reader(name)(offset, MAX_STRING).partition(b"\0")[0]

    @cached_property
    def unit_offsets(self) -> list[int]:
        offsets, at = [], 0
        with suppress(*DAMAGE):
            while (size := Cursor(self.reader("info")(at, 12), self.elf.order).record()[0]) > 4:
                offsets.append(at)
                at += size
        return offsets

    def unit_around(self, offset: int) -> "Unit":
        return self.unit(interval_at(self.unit_offsets, offset)[1])


class Unit:
    """A compilation unit. Offsets of entries count from its start."""

    def __init__(self, info: DebugInfo, offset: int) -> None:
        self.info, self.offset = info, offset
        cursor, offset_size = info.record("info", offset)
        version = cursor.unsigned(2)
        if version >= 5:
            kind, address_size, table = cursor.byte(), cursor.byte(), cursor.unsigned(offset_size)
            cursor.take(EXTRA_HEADER_BYTES.get(kind, 0))
        else:
            table, address_size = cursor.unsigned(offset_size), cursor.byte()
        if not 2 <= version <= 5 or address_size not in (4, 8):
            raise ValueError("unknown kind of unit")
        self.data, self.root_offset = cursor.data, cursor.at
        self.encoding = Encoding(version, address_size, offset_size)
        self.sizes = forms.fixed_sizes(self.encoding)
        self.abbreviations = info.abbreviations(table, self.encoding)
        self.root = self.entry(self.root_offset)
        self.containers: list[tuple[int, int]] | None = None  # scopes.py keeps them here.

    def cursor(self, offset: int) -> Cursor:
        return Cursor(self.data, self.info.elf.order, offset)

    def entry(self, offset: int) -> Entry:
        cursor = self.cursor(offset)
        return self.values(cursor, self.abbreviations[cursor.uleb()])

    def values(self, cursor: Cursor, abbreviation: Abbreviation) -> Entry:
        sizes, read = self.sizes, forms.read_value
        return {
            name: (form, constant) if form == forms.IMPLICIT_CONST else read(cursor, form, sizes)
            for name, form, constant in abbreviation.attributes
        }

    def string(self, value: Value, inline: bytes | None = None) -> bytes:
        """The text of a value that was read from inline, by default from this unit."""
        form, number = value
        if form == forms.STRING:
            return Cursor(inline or self.data, "<", number).string()
        if form in forms.SHARED_STRINGS:
            return self.info.shared.string("str", number) if self.info.shared else b""
        if form in forms.STRING_INDEXES:
            size = self.encoding.offset_size
            number = self.indexed("str_offsets", STR_OFFSETS_BASE, number, size)
        elif form not in (forms.STRP, forms.LINE_STRP):
            return b""
        return self.info.string("line_str" if form == forms.LINE_STRP else "str", number)

    def address(self, value: Value) -> int:
        form, number = value
        return self.indexed_address(number) if form in forms.ADDRESS_INDEXES else number

    def indexed_address(self, index: int) -> int:
        return self.indexed("addr", ADDR_BASE, index, self.encoding.address_size)

    def indexed(self, section: str, base_attribute: int, index: int, size: int) -> int:
        """One number of this unit's array in another section."""
        return self.info.cursor(section, self.root[base_attribute][1] + index * size).unsigned(size)

    def follow(self, reference: Value) -> "tuple[Unit, int] | None":
        """The unit and offset of the entry that a reference means."""
        form, offset = reference
        if form in forms.LOCAL_REFERENCES:
            return self, offset
        info = self.info.shared if form in forms.SHARED_REFERENCES else self.info
        if info is None or (form != forms.REF_ADDR and info is self.info):
            return None
        unit = info.unit_around(offset)
        return unit, offset - unit.offset
