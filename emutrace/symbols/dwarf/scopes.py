"""Finds a unit's functions and the calls that were inlined into them."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from emutrace.base.text import from_guest
from emutrace.symbols.demangle import MANGLED
from emutrace.symbols.dwarf import forms
from emutrace.symbols.dwarf.forms import Value, attribute_code
from emutrace.symbols.dwarf.ranges import entry_ranges
from emutrace.symbols.dwarf.units import Entry, Unit
from emutrace.symbols.model import DAMAGE

NAME, CALL_FILE, CALL_LINE = map(attribute_code, ("name", "call_file", "call_line"))
LINKAGE_NAMES = attribute_code("linkage_name"), attribute_code("MIPS_linkage_name")
ORIGIN, SPECIFICATION = attribute_code("abstract_origin"), attribute_code("specification")
EXTERNAL, LANGUAGE = attribute_code("external"), attribute_code("language")
NAMESPACE = 0x39
CONTAINERS = {NAMESPACE, 0x02, 0x13, 0x17}  # And classes, structures and unions.
C_LANGUAGES = {0x01, 0x02, 0x0C, 0x1D, 0x2C}
NOWHERE = -1
MAX_REFERENCES = 8
ABSENT = (0, 0)


class Scope(NamedTuple):
    outer: int  # The number of the scope that it was inlined into; NOWHERE for a function.
    name: str  # Still mangled, since most are never asked for.
    call_file: int
    call_line: int
    ranges: list[tuple[int, int]]


def scopes(unit: Unit, is_live: Callable[[int, int], bool]) -> Iterator[Scope]:
    """Every scope after the one around it, numbered from zero."""
    found: list[tuple[int, Entry, list[tuple[int, int]]]] = []
    with suppress(*DAMAGE):
        found.extend(_walk(unit, is_live))
    names: dict[Value, str] = {}
    for outer, entry, ranges in found:
        origin = entry.get(ORIGIN)
        name = names.get(origin) if origin else None
        if name is None:
            name = names[origin or ABSENT] = _name(unit, entry)
        file, line = entry.get(CALL_FILE, ABSENT)[1], entry.get(CALL_LINE, ABSENT)[1]
        yield Scope(outer, name, file, line, ranges)


def _walk(
    unit: Unit, is_live: Callable[[int, int], bool]
) -> Iterator[tuple[int, Entry, list[tuple[int, int]]]]:
    """On the way, it notes where namespaces and classes begin and end."""
    data, abbreviations, sizes = unit.data, unit.abbreviations, unit.sizes
    cursor, at, size = unit.cursor(0), unit.root_offset, len(unit.data)
    enclosing: list[tuple[int, int]] = []  # With the offset, if it is a namespace or class.
    unit.containers = []
    current, count = NOWHERE, 0
    while at < size:
        start, code = at, data[at]
        at += 1
        if not code:
            current, container = enclosing.pop() if enclosing else (NOWHERE, 0)
            if container:
                unit.containers.append((container, at))
            continue
        if code > 0x7F:
            cursor.at = at - 1
            code, at = cursor.uleb(), cursor.at
        abbreviation = abbreviations[code]
        tag, has_children, has_code, steps, tail, _ = abbreviation
        if has_children:
            enclosing.append((current, start if tag in CONTAINERS else 0))
        if not has_code:
            for fixed, form in steps:
                at += fixed
                if form in forms.LEB_BLOCKS and data[at] < 0x80:
                    at += data[at] + 1
                else:
                    cursor.at = at
                    forms.read_value(cursor, form, sizes)
                    at = cursor.at
            at += tail
            continue

        cursor.at = at
        entry, at = unit.values(cursor, abbreviation), cursor.at
        outer = current if tag == forms.INLINED_CALL else NOWHERE
        # What was inlined into a discarded function has addresses that may look real.
        is_orphan = tag == forms.INLINED_CALL and outer == NOWHERE
        ranges = [] if is_orphan else [r for r in entry_ranges(unit, entry) if is_live(*r)]
        if has_children and (ranges or tag == forms.SUBPROGRAM):
            current = count if ranges else NOWHERE
        if ranges:
            count += 1
            yield outer, entry, ranges


def _name(unit: Unit, entry: Entry) -> str:
    """A mangled name has the namespaces, so it is sought through the entry's declarations."""
    short, offset = b"", None
    with suppress(*DAMAGE):
        for _ in range(MAX_REFERENCES):
            for attribute in LINKAGE_NAMES:
                if (linkage := unit.string(entry.get(attribute, ABSENT))).startswith(MANGLED):
                    return from_guest(linkage)
            short = short or unit.string(entry.get(NAME, ABSENT))
            target = unit.follow(entry.get(ORIGIN) or entry.get(SPECIFICATION, ABSENT))
            if target is None:
                break
            (unit, offset), entry = target, target[0].entry(target[1])
        if short and offset and EXTERNAL not in entry:  # Otherwise it is `extern "C"`.
            short = b"::".join([*_qualifiers(unit, offset), short])
    return from_guest(short)


def _qualifiers(unit: Unit, offset: int) -> Iterator[bytes]:
    """GCC gives no mangled name to what other files can't see."""
    if unit.containers is None and unit.root.get(LANGUAGE, ABSENT)[1] not in C_LANGUAGES:
        deque(_walk(unit, lambda start, end: False), maxlen=0)
    around = sorted(start for start, end in unit.containers or () if start < offset < end)
    for start in around[-MAX_REFERENCES:]:
        is_namespace = unit.abbreviations[unit.cursor(start).uleb()].tag == NAMESPACE
        name = unit.string(unit.entry(start).get(NAME, ABSENT))
        if name or is_namespace:
            yield name or b"(anonymous namespace)"
