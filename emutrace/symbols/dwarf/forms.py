"""How attribute values are encoded: reading one, and stepping over many."""

import re
from functools import lru_cache
from typing import NamedTuple

from elftools.dwarf.enums import ENUM_DW_AT, ENUM_DW_FORM, ENUM_DW_TAG

from emutrace.symbols.cursor import Cursor

Value = tuple[int, int]  # A form and its number; for an inline string or block, where it begins.


def form_codes(names: str) -> frozenset[int]:
    return frozenset(ENUM_DW_FORM[f"DW_FORM_{name}"] for name in names.split())


def attribute_code(name: str) -> int:
    return int(ENUM_DW_AT[f"DW_AT_{name}"])


STRING, SDATA, INDIRECT, IMPLICIT_CONST = 0x08, 0x0D, 0x16, 0x21
ADDR, REF_ADDR, STRP, LINE_STRP, RNGLISTX = 0x01, 0x10, 0x0E, 0x1F, 0x23
ADDRESS_INDEXES = form_codes("addrx addrx1 addrx2 addrx3 addrx4")
STRING_INDEXES = frozenset({0x1A, *form_codes("strx1 strx2 strx3 strx4")})
LOCAL_REFERENCES = form_codes("ref1 ref2 ref4 ref8 ref_udata")
SHARED_REFERENCES = form_codes("GNU_ref_alt ref_sup4 ref_sup8")
SHARED_STRINGS = form_codes("GNU_strp_alt strp_sup")
LEB_FORMS = form_codes("sdata udata ref_udata addrx loclistx rnglistx") | {0x1A, 0x1F01, 0x1F02}
LEB_BLOCKS = form_codes("block exprloc")
BLOCK_LENGTH_SIZES = {0x0A: 1, 0x03: 2, 0x04: 4}
FORMS_BY_SIZE = {
    0: "flag_present implicit_const",
    1: "data1 ref1 flag strx1 addrx1",
    2: "data2 ref2 strx2 addrx2",
    3: "strx3 addrx3",
    4: "data4 ref4 strx4 addrx4 ref_sup4",
    8: "data8 ref8 ref_sig8 ref_sup8",
    16: "data16",
}
OFFSET_FORMS = form_codes("strp line_strp sec_offset strp_sup GNU_ref_alt GNU_strp_alt")

LOW_PC, RANGES = attribute_code("low_pc"), attribute_code("ranges")
SUBPROGRAM = ENUM_DW_TAG["DW_TAG_subprogram"]
INLINED_CALL = ENUM_DW_TAG["DW_TAG_inlined_subroutine"]

# An abbreviation: its code, then a tag, a flag and pairs of attribute and form up to two zeros.
_LEB = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
ABBREVIATION = re.compile(
    rb"(?!\0)(LEB)(LEB.(?:(?!\0)LEB(?:\x21LEB|(?!\x21)LEB))*)\0\0".replace(b"LEB", _LEB), re.DOTALL
)


class Encoding(NamedTuple):
    version: int
    address_size: int
    offset_size: int


class Abbreviation(NamedTuple):
    tag: int
    has_children: bool
    has_code: bool  # It is a function or an inlined call, with addresses.
    steps: tuple[tuple[int, int], ...]  # So many fixed bytes, then a value of this variable form.
    tail: int  # The fixed bytes after the last step.
    attributes: tuple[tuple[int, int, int], ...]  # Name, form and implicit constant.


@lru_cache(maxsize=64)
def fixed_sizes(encoding: Encoding) -> dict[int, int]:
    sizes = {form: size for size, names in FORMS_BY_SIZE.items() for form in form_codes(names)}
    sizes |= dict.fromkeys(OFFSET_FORMS, encoding.offset_size)
    sizes[ADDR] = encoding.address_size
    sizes[REF_ADDR] = encoding.address_size if encoding.version == 2 else encoding.offset_size
    return sizes


def read_value(cursor: Cursor, form: int, sizes: dict[int, int]) -> Value:
    if form == INDIRECT:
        form = cursor.uleb()
    if form in sizes:
        return form, cursor.unsigned(sizes[form])
    if form in LEB_FORMS:
        return form, cursor.sleb() if form == SDATA else cursor.uleb()
    start = cursor.at
    if form == STRING:
        cursor.string()
    else:
        cursor.take(
            cursor.uleb() if form in LEB_BLOCKS else cursor.unsigned(BLOCK_LENGTH_SIZES[form])
        )
    return form, start


def read_abbreviations(data: bytes, offset: int, encoding: Encoding) -> dict[int, Abbreviation]:
    table = {}
    while found := ABBREVIATION.match(data, offset):
        code, body = found.groups()
        number = code[0] if len(code) == 1 else Cursor(code, "<").uleb()
        table[number] = _abbreviation(body, encoding)
        offset = found.end()
    return table


@lru_cache(maxsize=1 << 13)  # Units of one program repeat the same few hundred.
def _abbreviation(body: bytes, encoding: Encoding) -> Abbreviation:
    sizes, cursor = fixed_sizes(encoding), Cursor(body, "<")
    tag, has_children = cursor.uleb(), bool(cursor.byte())
    attributes, steps, fixed = [], [], 0
    while cursor.at < len(body):
        name, form = cursor.uleb(), cursor.uleb()
        attributes.append((name, form, cursor.sleb() if form == IMPLICIT_CONST else 0))
        if form in sizes:
            fixed += sizes[form]
        else:
            steps.append((fixed, form))
            fixed = 0
    has_addresses = any(name in (LOW_PC, RANGES) for name, _, _ in attributes)
    has_code = has_addresses and tag in (SUBPROGRAM, INLINED_CALL)
    return Abbreviation(tag, has_children, has_code, tuple(steps), fixed, tuple(attributes))
