"""Who wrote some bytes. The search goes backwards, so the latest writes come quickly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.places import Places, Target, in_any
from emutrace.analysis.stacks import Frame, StackNamer
from emutrace.analysis.values import as_number, stored_bytes, syscall_name
from emutrace.replay.engine import Options
from emutrace.replay.layouts import MEMORY_ACCESS, STACK_ENTRY, Inspect
from emutrace.replay.playback import Playback, Progress
from emutrace.store.events import Sieve
from emutrace.store.reader import RecordingReader, Stretch

STORE = np.dtype([("access", MEMORY_ACCESS), ("first", "i8"), ("depth", "i8")])


@dataclass(frozen=True)
class Write:
    """What one instruction or syscall stored, as far as it touched the place."""

    time: int
    pid: int
    tid: int
    address: int
    size: int
    value: int | None  # None past 16 bytes, or if they are not known.
    data: bytes | None  # In the order of their addresses.
    symbol: str | None
    syscall: str | None
    frames: tuple[Frame, ...]  # Outermost first.


def who_wrote(
    reader: RecordingReader,
    places: Places,
    targets: Sequence[Target],
    end: int,
    progress: Progress | None,
) -> Iterator[Write]:
    """Give the writes before `end`, newest first."""
    namer = StackNamer(reader)
    waiting, frames = np.empty(0, STORE), np.empty(0, STACK_ENTRY)
    for stretch, done in reader.backwards(end):
        found, new_frames = _stores_in(reader, stretch, targets, end)
        if len(waiting):
            found["first"] += len(frames)
            new_frames = np.concatenate([frames, new_frames])
        stores, frames = np.concatenate([waiting, found]), new_frames
        accesses = stores["access"]
        stores = stores[np.lexsort((accesses["address"], accesses["tid"], ~accesses["time"]))]
        # A thread whose clock ran ahead may have later writes in an earlier stretch.
        is_final = (stores["access"]["time"] >= stretch.time) | (done == 1)
        waiting = stores[~is_final]
        for pieces in _adjoining(stores[is_final]):
            yield _describe(reader, places, namer, pieces, frames)
        if progress:
            progress(done)


def _stores_in(
    reader: RecordingReader, stretch: Stretch, targets: Sequence[Target], end: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    playback = Playback(reader, Options(end=end, accesses=True), stretch)
    playback.sieve = Sieve([each.span for each in targets], stores_only=True)
    engine = playback.engine
    engine.inspects = Inspect.ACCESS_STACKS
    playback.run()
    accesses, stacks = engine.take("accesses"), engine.take("seen_stacks")
    stores = np.empty(len(accesses), STORE)
    stores["access"], stores["first"], stores["depth"] = accesses, stacks["first"], stacks["depth"]
    return stores[in_any(targets, accesses)], engine.take("seen_frames")


def _adjoining(stores: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """A wide store is recorded in pieces."""
    accesses = stores["access"]
    before, after = accesses[:-1], accesses[1:]
    goes_on = (before["time"] == after["time"]) & (before["tid"] == after["tid"])
    goes_on &= before["address"] + before["size"] == after["address"]
    first = 0
    for end in np.flatnonzero(np.append(~goes_on, True)[: len(stores)]) + 1:
        yield stores[first:end]
        first = int(end)


def _describe(
    reader: RecordingReader,
    places: Places,
    namer: StackNamer,
    pieces: NDArray[Any],
    entries: NDArray[Any],
) -> Write:
    roster, rows = reader.roster, pieces["access"].tolist()
    (time, address, _, _, _, scope, tid, number, *_), first, depth = pieces[0].tolist()
    data = b"".join(stored_bytes(value, size) for _, _, value, *_, size, _, _ in rows)
    known = data if all(row[-1] for row in rows) else None
    frames = namer.frames(entries[first : first + depth].tolist())
    if syscall := syscall_name(roster, scope, number):
        frames += (Frame(f"sys_{syscall}", "", None),)
    return Write(
        time=time,
        pid=roster.scopes[scope].pid,
        tid=tid,
        address=address,
        size=len(data),
        value=as_number(roster, scope, known),
        data=known,
        symbol=places.name_at(scope, address),
        syscall=syscall,
        frames=frames,
    )
