"""Cuts a kernel's or a module's code into functions."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from emutrace.symbols.demangle import plain_name
from emutrace.symbols.kernel.symbols import LABEL, PADDING, Strings, Symbol
from emutrace.symbols.model import NO_LIMIT, Function
from emutrace.symbols.symbol_table import COLD_SUFFIX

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

Place = tuple[bytes, int]  # A name and an entry.
NOTHING: Place = (b"", 0)


class FunctionTable:
    """Each place reaches up to the next. One with no name belongs to no function."""

    def __init__(self, parts: Sequence[bytes]) -> None:
        self._names = Strings(parts[0], parts[1])
        self._starts, self._entries = (memoryview(part).cast("Q") for part in parts[2:])
        self._answers: dict[int, tuple[Function | None, int]] = {}

    @staticmethod
    def pack(symbols: Iterable[Symbol], code: Sequence[range]) -> list[bytes]:
        places = _places(symbols, code)
        starts = sorted(places)
        return [
            *Strings.pack([places[start][0] for start in starts]),
            np.array(starts, np.uint64).tobytes(),
            np.array([places[start][1] for start in starts], np.uint64).tobytes(),
        ]

    def function_at(self, address: int) -> tuple[Function | None, int]:
        """The function, and the first address above where the answer may differ."""
        following = bisect_right(self._starts, address, 1)
        if (answer := self._answers.get(following)) is None:
            name, entry = self._names[following - 1], self._entries[following - 1]
            is_stub = bool(STUB.fullmatch(name))
            answer = self._answers[following] = (
                Function(plain_name(name), entry, is_stub) if name else None,
                self._starts[following] if following < len(self._starts) else NO_LIMIT,
            )
        return answer


def _rank(symbol: Symbol) -> tuple[object, ...]:
    """Lowest for the alias that a programmer would look for."""
    name = symbol.name
    return (
        bool(SECTION_MARKER.fullmatch(name)),
        bool(COLD_SUFFIX.search(name)),  # An empty cold part lies where the next function begins.
        name.startswith(SECOND_NAMES),
        name in (b"init_module", b"cleanup_module"),
        len(name) - len(name.lstrip(b"_")),
        not symbol.is_global,
        len(name),
        name,
    )


def _places(symbols: Iterable[Symbol], code: Sequence[range]) -> dict[int, Place]:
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
        group = aliases[start]
        best = min(group, key=_rank) if len(group) > 1 else group[0]
        if best.size and any(start + best.size in part for part in code):
            places.setdefault(start + best.size, NOTHING)
        places[start] = best.name, start
    _join_cold_parts(places, aliases)
    # Checks of indirect calls and call-depth counting run in the padding before a function.
    for start in padding:
        if (following := bisect_right(starts, start)) < len(starts):
            name = places.get(start, NOTHING)[0]
            if not name or SECTION_MARKER.fullmatch(name):
                places[start] = places[starts[following]]
    return places


def _join_cold_parts(places: dict[int, Place], aliases: dict[int, list[Symbol]]) -> None:
    cold_parts: dict[bytes, list[int]] = defaultdict(list)
    for start, (name, _) in places.items():
        if b".cold" in name and (suffix := COLD_SUFFIX.search(name)):
            cold_parts[name[: suffix.start()]].append(start)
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
            places[start] = places[owners[max(nearest, 0)]] if owners else (name, start)
