"""Chooses the sync points of two runs: the steps that both must take, in one order, if they behave
alike. The less their builds have in common, the fewer there are."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.names.runtime import LOADER, is_runtime
from emutrace.base.c import APART_REGIONS, BlockFlag, SyncFlag, SyncKey, SyncPoint
from emutrace.compare.effects import effect_of, writes_to_stream
from emutrace.compare.identity import generic_name, is_part
from emutrace.compare.line_points import CodeAddress, line_points
from emutrace.compare.own_code import OwnCode

Pair = tuple[OwnCode, OwnCode]
ANYTHING = SyncFlag.FOREIGN | SyncFlag.OWN


class Evidence(Enum):
    """Each also has the sync points of those below it, but for SITES."""

    BRANCHES = "branches"
    LINES = "lines"
    CALLS = "calls"
    SITES = "call_sites"  # The effects, each with the line that asked for it.
    EFFECTS = "effects"


@dataclass(frozen=True)
class SyncPointSearch:
    """A keen search also uses steps that a compiler may have changed. It is only for runs that
    are known to differ, and what it finds is not certain."""

    evidence: Evidence
    keen: bool = False


@dataclass(frozen=True)
class SyncPoints:
    by_block: NDArray[Any]  # Of struct sync_point.
    keys: NDArray[Any]  # Of struct sync_key.
    sites: NDArray[np.uint64] | None = None  # By block: its last line, if those are comparable.


def searches(sides: Pair) -> list[SyncPointSearch]:
    """Give the one whose findings are certain, and then the keen ones."""
    a, b = sides
    if a.is_same_build(b):
        return [SyncPointSearch(Evidence.BRANCHES)]
    is_same_compiler = bool(a.compilers) and a.compilers == b.compilers
    are_unoptimized = a.is_unoptimized and b.is_unoptimized
    # Each C++ compiler has its own implicit functions, and its own names for lambdas.
    is_cpp = any("::" in name or name.startswith("_GLOBAL__") for name in a.called | b.called)
    has_lines = are_unoptimized and has_same_lines(sides)
    if is_same_compiler:
        found = [SyncPointSearch(Evidence.LINES if has_lines else Evidence.CALLS)]
    elif are_unoptimized and not is_cpp:
        found = [SyncPointSearch(Evidence.CALLS)]
    else:
        found = [SyncPointSearch(Evidence.EFFECTS), SyncPointSearch(Evidence.CALLS, True)]
    found += [SyncPointSearch(Evidence.LINES, True)] * has_lines
    return found + [SyncPointSearch(Evidence.SITES, True)] * has_same_lines(sides)


def has_same_lines(sides: Pair) -> bool:
    return all(each.has_sources for each in sides) and not moved_functions(sides)


def moved_functions(sides: Pair) -> set[str]:
    """Those that begin on other lines, because the source was edited between the builds."""
    a, b = sides
    # A function may have no prologue, and an optimizer may start it with any of its lines.
    return {
        name
        for name, line in a.first_lines.items()
        if (other := b.first_lines.get(name, line)) != line
        if a.last_line_of(name) != b.last_line_of(name)
        if (a.is_unoptimized and b.is_unoptimized)
        or not (a.has_line_in(name, other) or b.has_line_in(name, line))
    }


def sync_points(sides: Pair, search: SyncPointSearch) -> list[SyncPoints]:
    evidence = search.evidence
    functions = _comparable_functions(sides) if evidence in (Evidence.LINES, Evidence.CALLS) else ()
    lines = line_points(sides, search.keen) if evidence is Evidence.LINES else [{}, {}]
    libraries = _other_libraries(sides[0]) & _other_libraries(sides[1])
    found = []
    for own, chosen in zip(sides, lines, strict=True):
        points = _plain_points(own)
        _choose_effects(own, points, libraries, evidence is Evidence.SITES)
        sites = _sites(own) if has_same_lines(sides) else None
        if evidence is Evidence.SITES:
            points["site"] = sites
        if evidence is Evidence.BRANCHES:
            _choose_branches(own, points)
        else:
            _choose_calls(own, points, set(functions))
        points["wants"][points["offers"] == 0] = 0
        found.append(SyncPoints(points, _line_keys(own, points, chosen), sites))
    return found


def every_block(own: OwnCode, also: int | None) -> SyncPoints:
    """Make a sync point of each own block, and of one more."""
    points = np.zeros(len(own.blocks), SyncPoint.dtype)
    chosen = np.append(np.flatnonzero(own.is_own), np.array([] if also is None else [also], int))
    points["offers"][chosen], points["wants"][chosen] = SyncFlag.OWN, ANYTHING
    points["enters"] = 1
    return SyncPoints(points, np.empty(0, SyncKey.dtype))


def with_every_block(own: OwnCode, calls: SyncPoints) -> SyncPoints:
    """Besides the calls, which are arrivals, each own block gives a key that means nothing."""
    points = calls.by_block.copy()
    points["keys"], points["first_key"] = own.is_own, 0
    return SyncPoints(points, np.zeros(1, SyncKey.dtype))


def _key(*meaning: object) -> int:
    """Keys are only compared within this process."""
    return hash(meaning) % 2**64


def _keys(meanings: Sequence[object]) -> NDArray[np.uint64]:
    return np.array([_key(each) if each else 0 for each in meanings], np.uint64)


def _plain_points(own: OwnCode) -> NDArray[Any]:
    """A call reaches a library through a stub and, the first time, through the loader."""
    points = np.zeros(len(own.blocks), SyncPoint.dtype)
    is_glue = np.array(
        [
            name.endswith("(resolver)") or bool(LOADER.match(own.code.module_name(function)))
            for function, name in enumerate(own.names)
        ],
        bool,
    )
    points["offers"] = np.where(own.is_own, SyncFlag.OWN, SyncFlag.FOREIGN)
    points["offers"][is_glue[own.blocks["function"]] | own.has_flag(BlockFlag.STUB)] = 0
    points["enters"] = 1
    return points


def _other_libraries(own: OwnCode) -> set[str]:
    """A compiler knows nothing of their functions, so it keeps every call."""
    return {
        each.name
        for module, each in enumerate(own.code.modules)
        if each.space == "user" and module not in own.modules and not is_runtime(each)
    }


def _choose_effects(own: OwnCode, points: NDArray[Any], libraries: set[str], streams: bool) -> None:
    def effect(name: str) -> str | None:
        return "stream" if streams and writes_to_stream(name) else effect_of(name)

    effects = [
        name and (name if own.code.module_name(function) in libraries else effect(name))
        for function, (_, _, name) in enumerate(own.code.functions)
    ]
    arrivals = _keys(effects)[own.blocks["function"]]
    is_entry = ~own.is_own & own.has_flag(BlockFlag.ENTRY) & (arrivals != 0)
    points["arrival"][is_entry], points["wants"][is_entry] = arrivals[is_entry], SyncFlag.CALLS_OUT
    # What a header's inline function calls is the library's own affair when it is not inlined.
    ends = own.position_ids[own.lasts]
    is_direct = np.array([not p.wrapper or bool(effect(p.wrapper)) for p in own.positions])
    points["offers"][own.is_own & is_direct[ends]] |= np.uint8(SyncFlag.CALLS_OUT)


def _sites(own: OwnCode) -> NDArray[np.uint64]:
    spots = [each.own and each.own[-1].line and each.own[-1].spot for each in own.positions]
    return np.asarray(_keys(spots)[own.position_ids[own.lasts]])


def _choose_branches(own: OwnCode, points: NDArray[Any]) -> None:
    order = np.zeros(len(own.code.modules), np.uint64)
    order[own.modules] = np.arange(len(own.modules))
    places = own.addresses[own.firsts] ^ order[own.block_modules] << np.uint64(48)
    mixed = places * np.uint64(0xBF58476D1CE4E5B9)  # Sums of plain addresses would often agree.
    points["arrival"][own.is_own] = (mixed ^ mixed >> np.uint64(29))[own.is_own]
    points["wants"][own.is_own] = SyncFlag.DECIDES
    points["wants"][own.is_own & own.has_flag(BlockFlag.ENTRY)] |= np.uint8(SyncFlag.FOREIGN)
    points["offers"][own.decides] |= np.uint8(SyncFlag.DECIDES)


def _comparable_functions(sides: Pair) -> set[str]:
    """Those of which neither build has inlined any part."""
    called = {own: set(map(generic_name, own.called)) for own in sides}
    names = set[str]().union(*called.values())
    for own, other in (sides, sides[::-1]):
        parts = {n for n, each in enumerate(own.code.functions) if is_part(each.name or "")}
        entries = own.blocks[own.has_flag(BlockFlag.ENTRY)]
        parts.update(entries["function"][entries["region"] == entries["function"] | APART_REGIONS])
        names -= set(map(generic_name, own.inlined | {own.names[each] for each in parts}))
        # Small functions vanish from an optimized build without a trace, and all from a stripped.
        if other.is_stripped or (own.is_unoptimized and not other.is_unoptimized):
            names -= called[own] - called[other]
    return names


def _choose_calls(own: OwnCode, points: NDArray[Any], functions: set[str]) -> None:
    """A function's calls of itself don't count: compilers turn them into loops."""
    owners, names = own.blocks["function"], [generic_name(each) for each in own.names]
    arrivals = _keys([name in functions and ("call", name) for name in names])[owners]
    is_entry = own.is_own & own.has_flag(BlockFlag.ENTRY) & (arrivals != 0)
    points["arrival"][is_entry], points["wants"][is_entry] = arrivals[is_entry], ANYTHING
    numbers = {name: number for number, name in enumerate(names, 2)}
    points["leaves"] = np.array([numbers[name] for name in names], np.uint32)[owners]
    points["enters"][is_entry] = points["leaves"][is_entry]


def _line_keys(
    own: OwnCode, points: NDArray[Any], lines: dict[CodeAddress, object]
) -> NDArray[Any]:
    near = np.flatnonzero(np.isin(own.addresses, np.array([at for _, at in lines], np.uint64)))
    modules = own.block_modules[own.block_of[near]]
    places = zip(modules.tolist(), own.addresses[near].tolist(), strict=True)
    found = _keys([lines.get(place) for place in places])
    instructions = near[found != 0]
    owners = own.block_of[instructions]
    keys = np.zeros(len(instructions), SyncKey.dtype)
    keys["key"], keys["instruction"] = found[found != 0], instructions - own.firsts[owners]
    counts = np.bincount(owners, minlength=len(points))
    points["keys"], points["first_key"] = counts, np.cumsum(counts) - counts
    return keys
