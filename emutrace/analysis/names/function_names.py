"""Finds the functions that a user means by a name."""

import difflib
import re
from functools import lru_cache

from emutrace.base.errors import EmutraceError
from emutrace.format.code import Code
from emutrace.format.reader import RecordingReader

MOST_NAMED = 3
DEEPEST_TEMPLATE = 64  # Each level takes a pass over the name.
TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
# As `nm` shows it, and recordings of version 1. Without the number, `main.cold` may be Go's.
COPY = (
    r"(?s)(?<=.)\.(isra|constprop|part|cold|lto_priv|localalias|specialized|llvm|__uniq|__part"
    r"|_omp_fn)\.\d+(\..*)?$"
)
ABI_TAG = r"\[abi:\w+\]"
FOR_ONE_CPU = (
    r"__(\w{1,64}?)_(s?sse\d|avx\d*|evex\d*|erms|ia32|generic|a?simd|sve|mops|neon|vfp|mte|vx|z\d+)"
    r"(_\w+)?"
)


def find_functions(reader: RecordingReader, name: str) -> list[int]:
    """Several files may have one of this name. It may lack its namespace, if that is clear."""
    code = reader.code
    everything = range(len(code.functions))
    if found := [each for each in everything if goes_by(code, each, name)]:
        return found
    names = {source_name(known) for each in everything for known in code.function_names(each)}
    longer = sorted(each for each in names if name and name in each and _shortens(each, name))
    if len(longer) == 1:
        return [each for each in everything if goes_by(code, each, longer[0])]
    if longer:
        raise EmutraceError(f"several functions are called {name}: give {_some(longer)}")
    if hosts := _inlined_into(reader, name):
        raise EmutraceError(f"{name} ran only inlined: give the function around it, {_some(hosts)}")
    raise EmutraceError(f"{no_such_function(code, name)} (`emutrace report` lists them)")


def no_such_function(code: Code, name: str) -> str:
    names = {each.name for each in code.functions if each.name}.union(*code.aliases.values())
    containing = sorted((each for each in names if name in each), key=len)[:3]
    near = containing or difflib.get_close_matches(name, names)
    return f"no function {name} ran" + (f": did you mean {' or '.join(near)}?" if near else "")


def goes_by(code: Code, function: int, wanted: str) -> bool:
    """Each of its aliases names it, and so does the routine of which it is a version."""
    wanted = source_name(wanted)
    names = code.function_names(function)
    return any(wanted in (source_name(each), routine_name(each)) for each in names)


@lru_cache(1 << 16)
def source_name(name: str) -> str:
    """Drop what a compiler adds to the name of a copy or a piece of a function."""
    return re.sub(ABI_TAG, "", re.sub(COPY, "", name)).removeprefix("__GI_") or name


def routine_name(name: str) -> str:
    """The C library has a `strlen` for each kind of CPU, such as `__strlen_avx2`."""
    found = re.fullmatch(FOR_ONE_CPU, name)
    return found[1] if found else name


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
