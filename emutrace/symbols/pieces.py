"""What compilers add to the name of a copy or a piece of a function, and what that means."""

import re
from enum import IntFlag
from typing import NamedTuple

from emutrace.symbols.demangle import MANGLED, plain_name


class PieceRole(IntFlag):
    """How some code relates to the function that the user wrote. A plain copy has none of these."""

    WHOLE = 0
    INNER = 1  # No call of the function begins here.
    APART = 2  # It has a frame of its own, although the function may have begun elsewhere.


_SUFFIXES = {
    # Tells static namesakes apart, or is a second name for the same code.
    rb"(?:lto_priv|localalias)(?:\.\d+)?|(?:llvm|__uniq|content)\.\w+|\d+|cfi": None,
    rb"(?:isra|constprop|clone|simdclone|specialized|memprof|org)\.\d+": PieceRole.WHOLE,
    rb"(?:argelim|argprom|retelim)(?:\.\d+)?": PieceRole.WHOLE,
    # GCC inlines a function's first lines into its callers, which then call the rest.
    rb"part\.\d+": PieceRole.APART,
    rb"cold(?!\.\d)|warm|eh|__part\.\d+": PieceRole.INNER,
    rb"(?:cold|_omp_fn|_omp_cpyfn|_loopfn)\.\d+|omp_outlined\w*(?:\.\d+)?": PieceRole.INNER
    | PieceRole.APART,
}
# C++ coroutines. Other languages, which put dots in their names, use these words too.
_COROUTINE = rb"actor|destroy|resume|cleanup"
_GROUPS = [*_SUFFIXES, _COROUTINE]
_ROLES = [*_SUFFIXES.values(), PieceRole.INNER | PieceRole.APART]
_SUFFIX = re.compile(rb"\.(?:%s)(?=\.|$)" % b"|".join(b"(%s)" % each for each in _GROUPS))
_GCC_COROUTINE = rb"_Z.+?\d(_Z[^.]+)\.Frame(?=\.)"  # Named by its frame's type.
GLIBC_INTERNAL = (b"__GI_", b"__EI_")  # Its macros put these before a name, to bypass the PLT.
MOST_SUFFIXES, LONGEST_COROUTINE = 16, 2048


class Lineage(NamedTuple):
    written: bytes  # The linker's name for what the user wrote.
    original: bytes  # The symbol that it was made from, which may be gone.
    role: PieceRole


def lineage(symbol: bytes) -> Lineage:
    """`f.lto_priv.1.isra.0.cold` is an inner piece of `f.lto_priv.1`, which was written as `f`."""
    if b"." not in symbol:
        return Lineage(symbol, symbol, PieceRole.WHOLE)
    if b".Frame." in symbol and (frame := re.match(_GCC_COROUTINE, symbol[:LONGEST_COROUTINE])):
        symbol = frame[1] + symbol[frame.end() :]
    written, original, role = len(symbol), len(symbol), PieceRole.WHOLE
    for found in reversed([*_SUFFIX.finditer(symbol, 1)][-MOST_SUFFIXES:]):
        kind = (found.lastindex or 1) - 1
        if found.end() != written or (_GROUPS[kind] is _COROUTINE and symbol[:2] not in MANGLED):
            break
        written = found.start()
        if (its_role := _ROLES[kind]) is not None:
            original, role = written, role | its_role
    return Lineage(symbol[:written], symbol[:original], role)


def user_name(symbol: bytes) -> str:
    """What the user calls the function that this symbol is, or is a piece of."""
    if symbol.startswith(GLIBC_INTERNAL):
        symbol = symbol[len(GLIBC_INTERNAL[0]) :] or symbol
    if symbol.isascii() and b"." not in symbol and not symbol.startswith(MANGLED):  # Most are.
        return symbol.decode()
    return plain_name(lineage(symbol).written)
