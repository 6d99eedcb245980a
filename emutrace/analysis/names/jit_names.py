"""Decides which of a JIT's functions each block of generated code belonged to when it ran.

A JIT reuses addresses, and may write a name before the code runs, or after, or in batches. So the
names of one address are paired with the versions of the code that ran there.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby
from operator import eq
from typing import NamedTuple

from emutrace.base.intervals import PAGE
from emutrace.format.code import Code
from emutrace.format.generated import Change, CodeHistory
from emutrace.symbols.perf_map import JitFunction

LARGEST_PATCH = 4  # So many changed bytes never make another function.
AT_THE_END = 1 << 32
_Guesses = set[JitFunction]  # Those that were only the last of several names that fit.


class Announced(NamedTuple):
    time: int  # As in a History.
    function: JitFunction


class _Block(NamedTuple):
    id: int
    address: int
    lengths: bytes
    code: bytes


class _CodeEvent(IntEnum):
    """What happened to some code since it last ran."""

    NOTHING = 0
    PATCHED = 1
    REPLACED = 2


@dataclass
class _Version:
    start: int
    step: _CodeEvent
    blocks: list[_Block] = field(default_factory=list)


class _JitProcess(NamedTuple):
    blocks: list[_Block]
    changes: list[Change]
    names: list[Announced]


def owners_of_blocks(
    code: Code, histories: Sequence[CodeHistory], names: Mapping[int, list[Announced]]
) -> dict[int, JitFunction | None]:
    """`names` are by process image, in the order of their times. A parent precedes its child."""
    processes: dict[int, _JitProcess] = {}
    owners: dict[int, JitFunction | None] = {}
    for history in histories:
        blocks = [_Block(each, *code.block_code(each)) for each in history.blocks]
        process = _JitProcess(blocks, history.changes, names.get(history.process_image, []))
        if parent := processes.get(history.parent):
            process = _with_inheritance(process, parent, history.began)
        processes[history.process_image] = process
        owners |= dict.fromkeys(history.blocks)
        if history.blocks or names.get(history.process_image):
            guesses = _Guesses()
            for block, function in list(_owners_in(process, guesses)):
                if function in guesses and not function.code:
                    function = function._replace(name=f"{function.name} (guess)")
                owners[block.id] = owners[block.id] or function
    return owners


def _with_inheritance(child: _JitProcess, parent: _JitProcess, fork: int) -> _JitProcess:
    """A child with no map of its own goes by its parent's, except where their code differs."""
    own = {each.address: each.code for each in child.blocks}
    differs = sorted(
        each.address
        for each in parent.blocks
        if each.id >= fork and own.get(each.address, each.code) != each.code
    )
    later = [
        each
        for each in parent.names
        if each.time > fork
        and bisect_left(differs, each.function.start) == bisect_left(differs, each.function.end)
    ]
    return _JitProcess(
        [each for each in parent.blocks if each.id < fork] + child.blocks,
        [each for each in parent.changes if each.time <= fork] + child.changes,
        [each for each in parent.names if each.time <= fork] + (child.names or later),
    )


def _owners_in(process: _JitProcess, guesses: _Guesses) -> Iterator[tuple[_Block, JitFunction]]:
    """Work on pieces of memory that lie in one page, and that the same names cover."""
    edges = {edge for _, each in process.names for edge in (each.start, each.end)}
    cuts = sorted(edges | {each.address - each.address % PAGE for each in process.blocks})
    pieces = defaultdict[int, list[_Block]](list)
    for block in process.blocks:
        pieces[cuts[bisect_right(cuts, block.address) - 1]].append(block)
    starts, covering = sorted(pieces), defaultdict[int, list[Announced]](list)
    for name in process.names:
        first, last = (bisect_left(starts, edge) for edge in name.function[:2])
        for start in starts[first:last]:
            covering[start].append(name)
    changes = defaultdict[int, list[tuple[int, int]]](list)
    for time, address, mask in process.changes:
        changes[address - address % PAGE].append((time, int(mask, 16) << address % PAGE))

    for start, names in covering.items():
        dumped = [each for each in names if each.function.code]
        # A map that is written anew repeats itself.
        names = [next(same) for _, same in groupby(dumped or names, lambda each: each.function)]
        versions = _versions(pieces[start], changes[start - start % PAGE], names)
        chosen = _one_to_one(versions, names) or _by_time(versions, names, guesses)
        for version, function in zip(versions, chosen, strict=True):
            owner = _by_bytes(version.blocks, function, names) if dumped else function
            yield from ((block, owner) for block in version.blocks if owner)


def _versions(
    blocks: list[_Block], changes: list[tuple[int, int]], names: list[Announced]
) -> list[_Version]:
    """Cut wherever the code changed, or a name came. The last may have no blocks."""
    low = min(each.address for each in blocks)
    size = min(max(each.address + len(each.code) for each in blocks) - low, PAGE - low % PAGE)
    span = (1 << size) - 1 << low % PAGE
    events = [(time, mask & span) for time, mask in changes if mask & span or not mask]
    events = sorted(events + [(each.time, 0) for each in names])

    def step_of(changed: int) -> _CodeEvent:
        is_replaced = changed.bit_count() > max(LARGEST_PATCH, size // 4)
        return _CodeEvent.REPLACED if is_replaced else _CodeEvent(bool(changed))

    versions: list[_Version] = []
    passed = 0
    for block in [*blocks, _Block(AT_THE_END, low, b"", b"")]:
        changed, before = 0, passed
        while passed < len(events) and events[passed][0] <= block.id:
            changed |= events[passed][1]
            passed += 1
        step = step_of(changed) if versions else _CodeEvent.REPLACED
        if block.code:
            if passed > before or not versions:
                versions.append(_Version(block.id, step))
            versions[-1].blocks.append(block)
        elif step is _CodeEvent.REPLACED:
            versions.append(_Version(next(t for t, mask in events[before:] if mask), step))
    return versions


def _one_to_one(versions: list[_Version], names: list[Announced]) -> list[JitFunction | None]:
    """Pair them in order, if they are as many and no name was outdated before its code ran."""
    times = [each.time for each in names]
    is_late = times[0] > versions[0].start
    for least in reversed(_CodeEvent) if is_late else [_CodeEvent.REPLACED]:
        starts = [each.start for each in versions if each.step >= least]
        if len(starts) == len(names) and all(
            bisect_right(times, start) <= index + 1 for index, start in enumerate(starts)
        ):
            return [names[bisect_right(starts, each.start) - 1].function for each in versions]
    return []


def _by_time(
    versions: list[_Version], names: list[Announced], guesses: _Guesses
) -> list[JitFunction | None]:
    """Code has the last name that came before it, or else one that came while it was there."""
    times = [each.time for each in names]
    replacements = [each.start for each in versions if each.step is _CodeEvent.REPLACED]
    chosen: list[JitFunction | None] = []
    function, used, is_late = None, 0, False
    for version in versions:
        written = bisect_right(times, version.start)
        if written > used:
            function, used, is_late = names[written - 1].function, written, False
        elif version.step is _CodeEvent.REPLACED:
            end = next(iter(replacements[bisect_right(replacements, version.start) :]), None)
            # A JIT that names code in advance means the next version by a name that comes now.
            may_take = end is None or function is None or is_late
            if may_take and used < len(names) and times[used] <= (end or AT_THE_END):
                first, used = used, bisect_right(times, times[used])
                function, is_late = names[used - 1].function, True
                guesses |= {function for e in names[first:used] if e.function.name != function.name}
            elif is_late:
                function = None
        chosen.append(function)
    return chosen


def _by_bytes(
    blocks: list[_Block], chosen: JitFunction | None, names: list[Announced]
) -> JitFunction | None:
    """A jitdump has the code too, which says more than times do."""

    def equal_bytes(function: JitFunction) -> int:
        return sum(
            sum(
                map(eq, each.code, function.code[each.address - function.start :][: len(each.code)])
            )
            for each in blocks
        )

    size = sum(len(each.code) for each in blocks)
    if chosen and (equal_bytes(chosen) == size or len(chosen.code) < chosen.end - chosen.start):
        return chosen
    best = max(filter(None, (chosen, *(each.function for each in names))), key=equal_bytes)
    return best if 2 * equal_bytes(best) >= size - 2 * LARGEST_PATCH else None
