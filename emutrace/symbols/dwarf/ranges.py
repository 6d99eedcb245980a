"""The addresses that an entry or a unit covers."""

from collections.abc import Iterator
from contextlib import suppress

from emutrace.symbols.cursor import Cursor
from emutrace.symbols.dwarf import forms
from emutrace.symbols.dwarf.forms import LOW_PC, RANGES, attribute_code
from emutrace.symbols.dwarf.units import DebugInfo, Entry, Unit
from emutrace.symbols.model import DAMAGE

HIGH_PC, RNGLISTS_BASE = attribute_code("high_pc"), attribute_code("rnglists_base")
BASE_INDEX, INDEX_PAIR, INDEX_LENGTH, OFFSET_PAIR, BASE, START_END, START_LENGTH = range(1, 8)


def entry_ranges(unit: Unit, entry: Entry) -> Iterator[tuple[int, int]]:
    if RANGES in entry:
        form, offset = entry[RANGES]
        base = unit.address(unit.root[LOW_PC]) if LOW_PC in unit.root else 0
        if form == forms.RNGLISTX:
            offset = unit.indexed("rnglists", RNGLISTS_BASE, offset, unit.encoding.offset_size)
            offset += unit.root[RNGLISTS_BASE][1]
        yield from (_tagged_list if unit.encoding.version >= 5 else _pair_list)(unit, offset, base)
    elif LOW_PC in entry and HIGH_PC in entry:
        start, (form, number) = unit.address(entry[LOW_PC]), entry[HIGH_PC]
        is_address = form == forms.ADDR or form in forms.ADDRESS_INDEXES
        yield start, unit.address(entry[HIGH_PC]) if is_address else start + number


def _pair_list(unit: Unit, offset: int, base: int) -> Iterator[tuple[int, int]]:
    cursor, size = unit.info.cursor("ranges", offset), unit.encoding.address_size
    while (pair := cursor.unpack("QQ" if size == 8 else "II")) != (0, 0):
        _count_item(unit.info, cursor)
        if pair[0] == (1 << 8 * size) - 1:
            base = pair[1]
        else:
            yield base + pair[0], base + pair[1]


def _tagged_list(unit: Unit, offset: int, base: int) -> Iterator[tuple[int, int]]:
    cursor, size = unit.info.cursor("rnglists", offset), unit.encoding.address_size
    while kind := cursor.byte():
        _count_item(unit.info, cursor)
        if kind == OFFSET_PAIR:
            yield base + cursor.uleb(), base + cursor.uleb()
            continue
        is_indexed = kind in (BASE_INDEX, INDEX_PAIR, INDEX_LENGTH)
        start = unit.indexed_address(cursor.uleb()) if is_indexed else cursor.unsigned(size)
        if kind in (BASE_INDEX, BASE):
            base = start
        elif kind in (INDEX_LENGTH, START_LENGTH):
            yield start, start + cursor.uleb()
        else:
            yield (
                start,
                unit.indexed_address(cursor.uleb()) if is_indexed else cursor.unsigned(size),
            )


def _count_item(info: DebugInfo, lists: Cursor) -> None:
    """Honest entries rarely share a list; if all shared a long one, reading would never end."""
    info.ranges_read += 1
    if info.ranges_read > 16 * len(lists.data) + (1 << 20):
        raise ValueError("more ranges than their section can hold")


def unit_ranges(info: DebugInfo) -> list[tuple[int, int, int]]:
    """The start, end and unit offset of all code. Only some compilers write .debug_aranges."""
    found: list[tuple[int, int, int]] = []
    with suppress(*DAMAGE):
        found.extend(_aranges(info))
    listed = {offset for _, _, offset in found}
    for offset in info.unit_offsets:
        if offset not in listed:
            with suppress(*DAMAGE):
                unit = info.unit(offset)
                found.extend((start, end, offset) for start, end in entry_ranges(unit, unit.root))
    return found


def _aranges(info: DebugInfo) -> Iterator[tuple[int, int, int]]:
    cursor = info.cursor("aranges", 0)
    while cursor.at < len(cursor.data):
        begin, (end, offset_size) = cursor.at, cursor.record()
        cursor.take(2)  # The version.
        unit, size, _ = cursor.unsigned(offset_size), cursor.byte(), cursor.byte()
        cursor.take((begin - cursor.at) % (2 * size))
        while cursor.at + 2 * size <= end:
            start, length = cursor.unsigned(size), cursor.unsigned(size)
            yield start, start + length, unit
        cursor.at = end
