"""Finds the functions that a user means by a name."""

import difflib
import re

from emutrace.errors import EmutraceError
from emutrace.store.code import Code
from emutrace.store.reader import RecordingReader

MOST_NAMED = 3
DEEPEST_TEMPLATE = 64  # Each level takes a pass over the name.
TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")


def find_functions(reader: RecordingReader, name: str) -> list[int]:
    """Several files may have one of this name. It may lack its namespace, if that is clear."""
    code = reader.code
    names = [code.function_name(each) for each in range(len(code.functions))]
    if found := [index for index, each in enumerate(names) if goes_by(each, name)]:
        return found
    longer = sorted({each for each in names if name and name in each and _shortens(each, name)})
    if len(longer) == 1:
        return [index for index, each in enumerate(names) if each == longer[0]]
    if longer:
        raise EmutraceError(f"several functions are called {name}: give {_some(longer)}")
    if hosts := _inlined_into(reader, name):
        raise EmutraceError(f"{name} ran only inlined: give the function around it, {_some(hosts)}")
    raise EmutraceError(f"{no_such_function(code, name)} (`emutrace report` lists them)")


def no_such_function(code: Code, name: str) -> str:
    names = {each.name for each in code.functions if each.name}
    containing = sorted((each for each in names if name in each), key=len)[:3]
    near = containing or difflib.get_close_matches(name, names)
    return f"no function {name} ran" + (f": did you mean {' or '.join(near)}?" if near else "")


def goes_by(name: str, wanted: str) -> bool:
    """The compiler's clones of a function, such as f.constprop.0, go by its name too."""
    return name == wanted or name.startswith(tuple(f"{wanted}.{s}." for s in ("isra", "constprop")))


def _shortens(full: str, name: str) -> bool:
    """Whether it is the name without its namespace, class, package or template arguments."""
    plain = full
    for _ in range(min(full.count("<"), DEEPEST_TEMPLATE)):
        plain = TEMPLATE_ARGUMENTS.sub("", plain)
    return any(each == name or each.endswith((f"::{name}", f".{name}")) for each in (full, plain))


def _inlined_into(reader: RecordingReader, name: str) -> list[str]:
    hosts = set()
    for module, table in reader.sources.items():
        meant = {n for n, each in enumerate(table.strings) if each and _shortens(each, name)}
        outer = {table.strings[flat[0]] for flat in table.chains if meant.intersection(flat[3::3])}
        for index, function in enumerate(reader.code.functions if outer else ()):
            chain = table.at(function.entry) if function.module == module else ()
            if chain and chain[0].function in outer:
                hosts.add(reader.code.function_name(index))
    return sorted(hosts, key=lambda each: (len(each), each))


def _some(names: list[str]) -> str:
    more = f" or one of {len(names) - MOST_NAMED:,} more" * (len(names) > MOST_NAMED)
    return " or ".join(names[:MOST_NAMED]) + more
