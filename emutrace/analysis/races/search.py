"""Finds a run's data races and lock cycles."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emutrace import arch
from emutrace.analysis.races.cycles import CycleSearch
from emutrace.analysis.races.locks import LockUse, Namer, watch_locks
from emutrace.analysis.races.roles import function_roles, has_named_library
from emutrace.analysis.stacks import Frame
from emutrace.base import c
from emutrace.base.intervals import ADDRESS_SPACE
from emutrace.engine.engine import Rows
from emutrace.engine.observers.races import Races
from emutrace.engine.playback import Playback, Progress
from emutrace.format.events import AccessFilter
from emutrace.format.reader import RecordingReader
from emutrace.syscalls import tables
from emutrace.syscalls.waits import WAITS

NO_NAMES = (
    "the program has no symbols, so its C library can't be told from its own code: no race is "
    "certain and no lock is known; record a build that is not stripped"
)


@dataclass(frozen=True)
class RacingAccess:
    time: int
    tid: int
    store: bool
    frames: tuple[Frame, ...]  # Outermost first.


@dataclass(frozen=True)
class Race:
    """The first time that two instructions raced, or the first time that it was certain."""

    pid: int
    address: int
    symbol: str | None
    certain: bool  # If not, atomic loads and stores could have the same machine code.
    accesses: tuple[RacingAccess, RacingAccess]  # The earlier first.


@dataclass(frozen=True)
class NestedLock(LockUse):
    """A thread's call for a lock while it held another."""

    holding: LockUse


@dataclass(frozen=True)
class RaceReport:
    races: tuple[Race, ...] = ()  # The certain ones first.
    lock_cycles: tuple[tuple[NestedLock, ...], ...] = ()
    gaps: tuple[str, ...] = ()  # Why some may be missing.


def find_races(
    reader: RecordingReader, pids: Collection[int], progress: Progress | None
) -> RaceReport:
    """Search some processes. The reader must have all their accesses, in their true order."""
    playback, images = Playback(reader), reader.process_table.process_images.values()
    chosen = frozenset(each.id for each in images if each.pid in pids)
    playback.access_filter = AccessFilter(process_images=chosen)
    locks, roles = watch_locks(playback), function_roles(reader.code)
    races = Races(playback.engine, locks, roles, *_waits(reader), _variables(reader))
    playback.run(progress)
    namer, search, is_named = Namer(reader), CycleSearch(races), has_named_library(reader.code)
    cycles = tuple(
        tuple(_nested(namer, search.uses[x.held], search.uses[x.wanted]) for x in cycle)
        for cycle in search.cycles()
    )
    rows, state = races.take_rows(), races.state
    rows["is_certain"] &= is_named
    gaps = {
        NO_NAMES: not is_named,
        "there were too many races to keep all": state.lacks_races,
        "there were too many threads at once to tell all apart": state.shares_strands,
        "locks nest in too many ways to try all": state.lacks_nestings or search.is_partial,
    }
    found = _distinct(rows[rows["is_certain"] | ~rows["is_on_futex"]], namer)
    return RaceReport(tuple(found), cycles, tuple(text for text, holds in gaps.items() if holds))


def _nested(namer: Namer, held: Rows, wanted: Rows) -> NestedLock:
    return NestedLock(**vars(namer.lock_use(wanted)), holding=namer.lock_use(held))


def _distinct(rows: Rows, namer: Namer) -> Iterator[Race]:
    """One line's load and store of a variable are one access to its reader."""
    seen = set()
    stores = rows["earlier_stores"] & rows["later_stores"]
    for row in rows[np.lexsort((rows["later_time"], ~stores, ~rows["is_certain"]))]:
        image, address = int(row["process_image"]), int(row["address"])
        first, second = (_access(row, each, namer) for each in ("earlier", "later"))
        symbol = namer.symbol(image, address)
        key = frozenset(map(_place, (first, second))), image, address
        if key not in seen:
            yield Race(namer.pid(image), address, symbol, bool(row["is_certain"]), (first, second))
        seen.add(key)


def _access(row: Rows, which: str, namer: Namer) -> RacingAccess:
    time, tid = int(row[f"{which}_time"]), int(row[f"{which}_tid"])
    return RacingAccess(time, tid, bool(row[f"{which}_stores"]), namer.frames(tid, time))


def _place(access: RacingAccess) -> object:
    return tuple((x.file, x.line) if x.file else (x.module, x.address) for x in access.frames[-1:])


def _waits(reader: RecordingReader) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    """Give each architecture's c.WaitFlag by syscall, and each process image's architecture."""
    images, flags = reader.process_table.process_images, {**WAITS, "epoll_ctl": c.WaitFlag.WAKES}
    names = sorted({each.arch for each in images.values()})
    waits = [
        [flags.get(calls.get(number, ""), 0) for number in range(c.SYSCALL_NUMBERS)]
        for calls in (tables.names(arch.by_name(each)) for each in names)
    ]
    arches = [names.index(images[each].arch) for each in range(max(images, default=-1) + 1)]
    return np.array(waits, np.uint32), np.array(arches, np.uint8)


def _variables(reader: RecordingReader) -> Rows:
    ranges = []
    for image, placement in reader.memory_facts.placements:
        module, bias = reader.code.placements[placement]
        if (table := reader.variables.get(module)) and len(table.addresses):
            start, end = int(table.addresses[0]), int(table.addresses[-1]) + int(table.sizes[-1])
            ranges.append(((start + bias) % ADDRESS_SPACE, end - start, image))
    return np.array(ranges, c.ImageRange.dtype)
