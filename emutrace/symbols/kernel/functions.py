"""Cuts a kernel's or a module's code into functions."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from emutrace.base.intervals import interval_at
from emutrace.symbols.kernel.symbols import LABEL, PADDING, Strings, Symbol
from emutrace.symbols.model import FunctionSymbol
from emutrace.symbols.pieces import PieceRole, lineage, user_name

MODULE_PLT = b".plt"
FEATURE_TESTS = b".altinstr_aux"  # x86 jumps there and back until it has patched itself.
STUB = re.compile(
    rb"""(__pi_)?(
        __x86_(indirect|retpoline|return)_\w+ | __(llvm_retpoline|indirect_thunk)_\w+
      | (retbleed|zen|srso|srso_alias|its|call_depth|entry)_(return_thunk|untrain_ret|safe_ret)
      | __ret | __SCT__\w+ | __static_call_(return|nop) | __fentry__ | _?_?mcount
      | _paravirt_nop | paravirt_nop | nop_func | __\w+_veneer(_\d+)? | \.plt | \.altinstr_aux
    )""",
    re.VERBOSE,
)
SECTION_MARKER = re.compile(
    rb"""(__pi_|__efistub_|__kvm_nvhe_)?(
        _[se]?(init)?text | _start | __(start|stop|end)_\w+ | __x86_indirect_\w+_array
      | __\w*(text|thunk|init)_(start|begin|end) | __hyp_section_.+
    )""",
    re.VERBOSE,
)
SECOND_NAMES = (b"__pi_", b"__efistub_", b"__ia32_", b"__do_", b"__se_")

SAME_FILE = 1 << 16  # kallsyms has no files, but a function's copies lie this close to it.


class KernelAddress(NamedTuple):
    names: bytes  # The best first, and a zero between them.
    entry: int
    original: int  # As in a Function.
    apart: bool = False


NOTHING = KernelAddress(b"", 0, 0)


class FunctionTable:
    """Each place reaches up to the next. One with no name belongs to no function."""

    def __init__(self, parts: Sequence[bytes]) -> None:
        self._names = Strings(parts[0], parts[1])
        self._starts, self._facts = (memoryview(part).cast("Q") for part in parts[2:])
        self._answers: dict[int, tuple[FunctionSymbol | None, int]] = {}

    @staticmethod
    def pack(symbols: Iterable[Symbol], code: Sequence[range]) -> list[bytes]:
        places = _places(symbols, code)
        starts = sorted(places)
        return [
            *Strings.pack([places[start][0] for start in starts]),
            np.array(starts, np.uint64).tobytes(),
            np.array([places[start][1:] for start in starts], np.uint64).tobytes(),
        ]

    def function_at(self, address: int) -> tuple[FunctionSymbol | None, int]:
        """The function, and the first address above where the answer may differ."""
        row, _, end = interval_at(self._starts, max(address, 0))
        if (answer := self._answers.get(row)) is None:
            entry, original, apart = self._facts[3 * row : 3 * row + 3]
            place = KernelAddress(self._names[row], entry, original, bool(apart))
            answer = self._answers[row] = _function(place) if place.names else None, end
        return answer


def _function(place: KernelAddress) -> FunctionSymbol:
    symbols = place.names.split(b"\0")
    name, *aliases = dict.fromkeys(map(user_name, symbols))
    original = None if place.original == place.entry else place.original
    is_stub = bool(STUB.fullmatch(symbols[0]))
    return FunctionSymbol(name, place.entry, is_stub, tuple(aliases), original, place.apart)


def is_inner(name: bytes) -> bool:
    return b"." in name and bool(lineage(name).role & PieceRole.INNER)


def _rank(symbol: Symbol) -> tuple[object, ...]:
    """Lowest for the alias that a programmer would look for."""
    name = symbol.name
    return (
        _is_marker(name),
        is_inner(name),  # An empty cold part lies where the next function begins.
        name.startswith(SECOND_NAMES),
        name in (b"init_module", b"cleanup_module"),
        len(name) - len(name.lstrip(b"_")),
        not symbol.is_global,
        len(name),
        name,
    )


def _places(symbols: Iterable[Symbol], code: Sequence[range]) -> dict[int, KernelAddress]:
    aliases: dict[int, list[Symbol]] = defaultdict(list)
    padding = []
    for symbol in symbols:
        if any(symbol.address in part for part in code) and not LABEL.match(symbol.name):
            if symbol.name.startswith(PADDING):
                padding.append(symbol.address)
            else:
                aliases[symbol.address].append(symbol)

    places = dict.fromkeys([0, *(part.stop for part in code)], NOTHING)
    starts = sorted(aliases)
    for start in starts:
        best, *others = sorted(group, key=_rank) if len(group := aliases[start]) > 1 else group
        names = (e.name for e in others if not is_inner(e.name) and not _is_marker(e.name))
        if best.size and any(start + best.size in part for part in code):
            places.setdefault(start + best.size, NOTHING)
        places[start] = KernelAddress(b"\0".join([best.name, *names]), start, start)
    _join_copies(places)
    _join_cold_parts(places, aliases)
    # Checks of indirect calls and call-depth counting run in the padding before a function.
    for start in padding:
        if (following := bisect_right(starts, start)) < len(starts):
            name = _best(places.get(start, NOTHING))
            if not name or _is_marker(name):
                places[start] = places[starts[following]]
    return places


def _is_marker(name: bytes) -> bool:
    return bool(SECTION_MARKER.fullmatch(name))


def _best(place: KernelAddress) -> bytes:
    return place.names.partition(b"\0")[0]


def _join_copies(places: dict[int, KernelAddress]) -> None:
    firsts: dict[bytes, tuple[int, bool]] = {}  # With whether the original has been seen.
    for start, place in sorted(places.items()):
        _, original, role = lineage(name := _best(place))
        if name and not role & PieceRole.INNER:
            first, has_original = firsts.get(original, (start, False))
            if start - first > SAME_FILE or (has_original and name == original):
                first, has_original = start, False
            firsts[original] = first, has_original or name == original
            if first != start or role:
                places[start] = place._replace(original=first, apart=bool(role & PieceRole.APART))


def _join_cold_parts(places: dict[int, KernelAddress], aliases: dict[int, list[Symbol]]) -> None:
    cold_parts: dict[bytes, list[int]] = defaultdict(list)
    for start, place in places.items():
        if is_inner(name := _best(place)):
            cold_parts[name.rstrip(b".0123456789").rpartition(b".")[0]].append(start)
    namesakes: dict[bytes, list[int]] = defaultdict(list)
    for start in sorted(aliases):
        for symbol in aliases[start]:
            if symbol.name in cold_parts:
                namesakes[symbol.name].append(start)
    for name, parts in cold_parts.items():
        owners = namesakes[name]
        for number, start in enumerate(sorted(parts)):
            # Static functions of one name lie in the order of their cold parts.
            nearest = number if len(owners) == len(parts) else bisect_right(owners, start) - 1
            places[start] = (
                places[owners[max(nearest, 0)]] if owners else KernelAddress(name, start, start)
            )
