"""Turns a linker's name into the plain name of the function: no parameters, return type or hash."""

import re
from itertools import chain, islice

from multi_demangle import DemangleOptions, demangle_symbol  # type: ignore[import-untyped]

from emutrace.base.text import from_guest

MANGLED = (b"_Z", b"_R")  # C++ and legacy Rust; Rust's v0 scheme.
NAME_ONLY = DemangleOptions.name_only()
MAX_ATTEMPTS = 256
SUFFIX_LETTERS = b"abcdefghijklmnopqrstuvwxyz0123456789_."
UNIQUE_TAG = re.compile(rb"\.(llvm|__uniq|lto_priv)\.[0-9A-F]+")  # It varies by build.

# Where the library's spelling is not the one that debuggers show.
RESPELLINGS = (
    (
        re.compile(r"^\{virtual override thunk\(\{offset.*?\}, (.*)\)\}$"),
        r"non-virtual thunk to \1",
    ),
    (re.compile(r"^\{virtual override thunk\(\{virtual.*?\}, (.*)\)\}$"), r"virtual thunk to \1"),
    (re.compile(r", (?=[,>])|(?<=<), "), ""),  # An empty parameter pack.
    (re.compile(r"( const| &&?){1,2}$"), ""),  # A method's qualifiers.
)


def plain_name(symbol: bytes) -> str:
    """Any suffix stays, as in `ns::counter.0`."""
    symbol = UNIQUE_TAG.sub(b"", symbol)
    if not symbol.startswith(MANGLED):
        return from_guest(symbol)
    dot = symbol.find(b".", len(symbol.rstrip(SUFFIX_LETTERS)))
    mangled, suffix = (symbol[:dot], symbol[dot:]) if dot > 0 else (symbol, b"")
    name = _demangled(from_guest(mangled))
    for pattern, replacement in RESPELLINGS:
        name = pattern.sub(replacement, name)
    return name + from_guest(suffix)


def _demangled(symbol: str) -> str:
    """The library rejects some of GCC's return types. The name before them is a symbol too."""
    name_ends = (found.end() for found in re.finditer("E", symbol))
    for end in chain([len(symbol)], islice(name_ends, MAX_ATTEMPTS)):
        if (name := str(demangle_symbol(symbol[:end], NAME_ONLY))) != symbol[:end]:
            return name
    return symbol
