"""What look-ups answer with."""

import struct
from collections.abc import Callable
from typing import NamedTuple

MAX_STRING = 1 << 16
MAX_INLINE_DEPTH = 256

# What reading a damaged table raises: offsets, counts and codes all come from the file.
DAMAGE = (ValueError, LookupError, ArithmeticError, struct.error)


class FunctionSymbol(NamedTuple):
    name: str | None  # Plain and demangled; None when only its bounds are known.
    entry: int  # A link-time address. A cold part has the name and entry of its function.
    stub: bool = False  # Glue between a caller and its callee, which is not a frame.
    aliases: tuple[str, ...] = ()  # Its other names, such as those of functions folded into it.
    original: int | None = None  # For a compiler's copy: an entry that all the copies agree on.
    apart: bool = False  # A piece with its own frame. Calling it may only continue a call.
    loose: bool = False  # Its end is unknown, so other functions may lie in its span.


class Source(NamedTuple):
    """One level of a source position."""

    function: str | None
    file: str
    line: int


def named_after(function: FunctionSymbol | None, levels: tuple[Source, ...]) -> tuple[Source, ...]:
    """Give the outermost level the name that was chosen: DWARF knows only one alias."""
    if function is None or function.name in (None, levels[0].function):
        return levels
    return (levels[0]._replace(function=function.name), *levels[1:])


class CompiledUnit(NamedTuple):
    compiler: str  # Such as "gcc 12 -O2"; empty if unknown.
    lines: dict[str, list[int]]  # By file: all that have code, whether it ran or not.
    statements: list[tuple[int, str, int, int]]  # As in `Positions.statements`.
    twins: list[list[int]]  # Likewise.


class Span(NamedTuple):
    """The addresses from start up to end belong to function, or to none that a table knows."""

    start: int
    end: int
    function: FunctionSymbol | None = None


Lookup = Callable[[int], Span]
