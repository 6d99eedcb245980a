"""Which compiler made a unit, and how hard it optimized."""

import re

from emutrace.base.text import from_guest
from emutrace.symbols.dwarf.forms import attribute_code
from emutrace.symbols.dwarf.units import Unit

PRODUCER = attribute_code("producer")
# Clang keeps its options to itself, but lists a function's calls only when it optimizes.
LISTS_CALLS = {attribute_code("call_all_calls"), attribute_code("GNU_all_call_sites")}
CHANGES_CALLS = re.compile(r"-f(no-)?(inline|ipa|lto|builtin|optimize-sibling)")


def compiler_of(unit: Unit) -> str:
    """Give words that are alike for every architecture, such as "gcc 12 -O2"; "" if unknown."""
    producer = from_guest(unit.string(unit.root[PRODUCER])) if PRODUCER in unit.root else ""
    if found := re.match(r"GNU (?!AS)\S+ (\d+)", producer):
        options = [word for word in producer.split() if word.startswith("-")]
        levels = ["-O0", *(word for word in options if word.startswith("-O"))]
        words = [levels[-1], *filter(CHANGES_CALLS.match, options)] if options else []
        return " ".join(["gcc", found[1], *words])
    if found := re.search(r"clang version (\d+)", producer):
        used = {name for each in unit.abbreviations.values() for name, _, _ in each.attributes}
        is_plain = unit.encoding.version >= 4 and not used & LISTS_CALLS
        return f"clang {found[1]} {'-O0' if is_plain else '-O'}"
    return ""
