"""Who wrote some bytes. The search goes backwards, so the latest writes come quickly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.memory.aliases import every_view
from emutrace.analysis.memory.cut import QueryTime
from emutrace.analysis.memory.history import History, StepBatch
from emutrace.analysis.memory.places import Places, Target
from emutrace.analysis.memory.steps import STEP, UNSEEN, Status, Steps, is_write
from emutrace.analysis.memory.values import as_number, signal_of, stored_bytes, syscall_name
from emutrace.analysis.stacks import Frame, StackNamer
from emutrace.base.c import StepKind
from emutrace.base.text import signal_name
from emutrace.engine.playback import Progress
from emutrace.format.reader import RecordingReader

TELLING_LOADS = 64  # How many of those after the newest write are asked which was the last.


@dataclass(frozen=True)
class Write:
    """What one instruction, syscall or signal stored, as far as it touched the place."""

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
    signal: int | None = None  # The one whose frame it was.
    unknown_writer: bool = False  # The time and thread are those of the load that showed it.
    may_be_last: bool = False
    unordered: bool = False  # Its place in the list is a guess.


def who_wrote(
    reader: RecordingReader,
    places: Places,
    targets: Sequence[Target],
    moment: QueryTime,
    progress: Progress | None,
) -> Iterator[Write]:
    """Give the writes up to a moment: all that may be the last, and then the rest, newest first."""
    batches = History(reader, every_view(reader, targets), moment, True).batches(progress)
    head = _until_last_is_sure(batches)
    describe = partial(_describe, reader, places, StackNamer(reader))
    writes = _Writes(head.steps)
    lasts = _may_be_last(writes, head.steps, moment.time)
    for index in lasts:
        in_doubt = len(lasts) > 1 or writes.firsts["status"][index] != Status.DONE
        yield describe(head, writes[index], True, bool(in_doubt))
    for index in np.setdiff1d(np.arange(len(writes.firsts)), lasts):
        yield describe(head, writes[index], False, bool(writes[index]["unordered"].any()))
    for batch in batches:
        writes = _Writes(batch.steps)
        for index in range(len(writes.firsts)):
            yield describe(batch, writes[index], False, bool(writes[index]["unordered"].any()))


class _Writes:
    """Joins the pieces in which a wide store is recorded."""

    def __init__(self, steps: Steps) -> None:
        steps = steps[is_write(steps)]
        act = steps[["time", "tid", "kind", "syscall"]]
        acts = np.cumsum(np.append(False, act[1:] != act[:-1])[: len(steps)])
        self._steps = steps = steps[np.lexsort((steps["address"], acts))]
        goes_on = steps["address"][:-1] + steps["size"][:-1] == steps["address"][1:]
        is_first = np.append(True, ~goes_on | (acts[1:] != acts[:-1]))[: len(steps)]
        self._starts = np.append(np.flatnonzero(is_first), len(steps))
        self.firsts = steps[is_first]

    def __getitem__(self, index: int) -> Steps:
        return self._steps[self._starts[index] : self._starts[index + 1]]


def _until_last_is_sure(batches: Iterator[StepBatch]) -> StepBatch:
    head = StepBatch(np.empty(0, STEP), UNSEEN, {})
    for batch in batches:
        steps = np.concatenate([head.steps, batch.steps])
        newest = int(np.append(is_write(steps), True).argmax())
        head = StepBatch(steps[max(newest - TELLING_LOADS, 0) :], 0, head.frames | batch.frames)
        done = steps[is_write(steps) & (steps["status"] == Status.DONE)]
        if len(done) and batch.reach <= done["open"][done["space"] == done["space"][0]].max():
            break
    return head


def _may_be_last(writes: _Writes, steps: Steps, time: int | None) -> list[int]:
    """Give the likeliest first. Another process's own memory does not compete."""
    firsts = writes.firsts
    is_done = firsts["status"] == Status.DONE
    found = np.flatnonzero(~is_done).tolist()
    if is_done.any():
        done = np.flatnonzero(is_done & (firsts["space"] == firsts["space"][is_done.argmax()]))
        newest = done[np.unique(firsts["stream"][done], return_index=True)[1]]
        rivals = newest[firsts["close"][newest] >= firsts["open"][done].max()].tolist()
        loads = steps[: is_write(steps).argmax()]
        loads = loads[(loads["kind"] == StepKind.LOAD) & ~loads["unordered"]]
        found += [each for each in rivals if not _is_belied(writes[each], loads)] or rivals
    is_later = firsts["time"] > time if time is not None else ~is_done
    return sorted(found, key=lambda index: (bool(is_later[index] & ~is_done[index]), index))


def _is_belied(pieces: Steps, loads: Steps) -> bool:
    """Whether a later load has found other bytes."""
    stored = _bytes_by_place(pieces[:TELLING_LOADS])
    return any(stored.get(at, byte) != byte for at, byte in _bytes_by_place(loads).items())


def _bytes_by_place(steps: Steps) -> dict[tuple[int, int], int]:
    fields = steps[steps["has_value"] != 0][["space", "at", "span", "value", "skipped"]]
    return {
        (space, at + index): value >> 8 * (skipped + index) & 0xFF
        for space, at, span, value, skipped in fields.tolist()
        for index in range(span)
    }


def _describe(
    reader: RecordingReader,
    places: Places,
    namer: StackNamer,
    batch: StepBatch,
    pieces: NDArray[np.void],
    may_be_last: bool,
    unordered: bool,
) -> Write:
    process_table = reader.process_table
    first = dict(zip(STEP.names or (), pieces[0].tolist(), strict=True))
    process_image, address = first["process_image"], first["address"]
    is_unknown = first["kind"] == StepKind.UNKNOWN
    data = b"".join(stored_bytes(*each) for each in pieces[["value", "size"]].tolist())
    known = data if pieces["has_value"].all() else None
    syscall = syscall_name(process_table, process_image, first["syscall"])
    signal = signal_of(first["syscall"])
    frames: tuple[Frame, ...] = ()
    if not is_unknown:
        stack = batch.frames[first["pool"]][first["first_frame"] :][: first["depth"]]
        frames = namer.frames(stack.tolist())
    if syscall:
        frames += (Frame(f"sys_{syscall}", "", None),)
    elif signal is not None:
        frames += (Frame(f"delivery of {signal_name(signal) if signal else 'a signal'}", "", None),)
    if first["kind"] == StepKind.REPLACES:
        address = first["at"]
    return Write(
        time=first["time"],
        pid=process_table.process_images[process_image].pid,
        tid=first["tid"],
        address=address,
        size=len(data) or first["span"],
        value=as_number(process_table, process_image, known),
        data=known,
        symbol=places.name_at(process_image, address),
        syscall=syscall,
        frames=frames,
        signal=signal,
        unknown_writer=is_unknown,
        may_be_last=may_be_last,
        unordered=unordered,
    )
