"""What some bytes held at a moment, as far as loads and stores up to then have shown it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.memory.aliases import WHOLE_MACHINE, View, views_at
from emutrace.analysis.memory.cut import QueryTime
from emutrace.analysis.memory.history import History
from emutrace.analysis.memory.places import Target
from emutrace.analysis.memory.steps import Status, Steps, is_write
from emutrace.arch import KERNEL_HALF
from emutrace.base.c import StepKind
from emutrace.base.errors import EmutraceError
from emutrace.engine.playback import Progress
from emutrace.format.reader import RecordingReader

DEFAULT_BYTES, LARGEST = 64, 1 << 24


@dataclass(frozen=True)
class Contents:
    time: int
    pid: int | None  # None for a kernel's memory.
    address: int
    data: bytes  # 0 where it is not known.
    known: tuple[bool, ...]
    tids: tuple[int, ...]  # The threads whose accesses showed it.
    uncertain: tuple[bool, ...] = ()  # For each byte, whether it may have another value.
    is_exact: bool = False  # It was read from a replay, so no missing access matters.


def bytes_of(accesses: NDArray[Any], target: Target) -> tuple[NDArray[Any], ...]:
    """Give, for each byte of the target that an access touched: its row, offset and value."""
    rows, steps = np.nonzero(np.arange(8) < accesses["size"][:, None])
    shifts = steps.astype(np.uint64)
    offsets = accesses["address"][rows] + shifts - np.uint64(target.start)
    inside = offsets < target.size
    values = (accesses["value"][rows] >> shifts * np.uint64(8)).astype(np.uint8)
    return rows[inside], offsets[inside].astype(np.int64), values[inside]


class _Latest:
    """Per byte, the newest evidence, and whether a write that may be newer says otherwise."""

    def __init__(self, view: View, size: int) -> None:
        self._place = Target(view.first, size)
        self.newest = np.zeros(size, [(name, "i8") for name in ("open", "stream")])
        self.is_found, self.known, self.uncertain = np.zeros((3, size), bool)
        self.data, self.tids = np.zeros(size, np.uint8), np.zeros(size, np.uint32)
        self._doubts: list[Steps] = []

    def see(self, steps: Steps) -> None:
        # A load whose value is withheld says nothing.
        steps = steps[(steps["kind"] != StepKind.LOAD) | (steps["has_value"] != 0)]
        is_done = steps["status"] == Status.DONE
        self._doubts.append(steps[~is_done & is_write(steps)])
        steps = steps[is_done]
        keys = np.rec.fromarrays([steps["at"], steps["span"], steps["stream"], steps["kind"]])
        steps = steps[np.sort(np.unique(keys, return_index=True)[1])]
        first = 0
        for index in np.flatnonzero(steps["size"] == 0).tolist():
            self._learn(steps[first:index])
            self._forget(steps[index])
            first = index + 1
        self._learn(steps[first:])

    def finish(self) -> None:
        for steps in self._doubts:
            self._contradict(*self._bytes(steps))
            for each in steps[steps["size"] == 0]:
                self.uncertain[self._part(each)] = True
        self.uncertain &= self.known

    def _bytes(self, steps: Steps) -> tuple[Steps, NDArray[Any], NDArray[Any]]:
        accesses = steps.copy()
        accesses["address"] = steps["at"] - steps["skipped"]
        rows, offsets, values = bytes_of(accesses, self._place)
        return steps[["open", "close", "stream", "tid", "has_value"]][rows], offsets, values

    def _learn(self, steps: Steps) -> None:
        found, offsets, values = self._bytes(steps)
        firsts = np.unique(offsets, return_index=True)[1]
        firsts = firsts[~self.is_found[offsets[firsts]]]
        at, newest = offsets[firsts], found[firsts]
        self.is_found[at], self.newest[at] = True, newest[["open", "stream"]]
        self.known[at], self.tids[at] = newest["has_value"], newest["tid"]
        self.data[at] = values[firsts]

        found, offsets, values = self._bytes(steps[is_write(steps)])
        lasts = np.unique(offsets << 16 | found["stream"], return_index=True)[1]
        found, offsets, values = found[lasts], offsets[lasts], values[lasts]
        other = self.newest[offsets]
        may_be_newer = (found["stream"] != other["stream"]) & (found["close"] > other["open"])
        self._contradict(found[may_be_newer], offsets[may_be_newer], values[may_be_newer])

    def _contradict(self, found: Steps, offsets: NDArray[Any], values: NDArray[Any]) -> None:
        self.uncertain[offsets[(values != self.data[offsets]) | (found["has_value"] == 0)]] = True

    def _forget(self, step: np.void) -> None:
        part = self._part(step)
        self.newest["open"][part][~self.is_found[part]] = step["open"]
        self.is_found[part] = True

    def _part(self, step: np.void) -> slice:
        start = int(step["at"]) - self._place.start
        return slice(start, start + int(step["span"]))


def contents(
    reader: RecordingReader,
    targets: Sequence[Target],
    time: int,
    moment: QueryTime,
    progress: Progress | None,
) -> Contents:
    target, process_image = choose(reader, targets, time)
    views = views_at(reader, target, process_image, time)
    latest = _Latest(views[0], target.size)
    for steps, reach, _ in History(reader, views, moment, False).batches(progress):
        latest.see(steps)
        if latest.is_found.all() and reach <= latest.newest["open"].min():
            break
    latest.finish()
    is_kernels = reader.process_table.machine and target.start >= KERNEL_HALF
    return Contents(
        time,
        None if is_kernels else reader.process_table.process_images[process_image].pid,
        target.start,
        (latest.data * latest.known).tobytes(),
        tuple(latest.known.tolist()),
        tuple(np.unique(latest.tids[latest.known]).tolist()),
        tuple(latest.uncertain.tolist()),
    )


def choose(reader: RecordingReader, targets: Sequence[Target], time: int) -> tuple[Target, int]:
    """Prefer the traced program to other processes, and its own variable to a library's."""
    if (size := max(each.size for each in targets)) > LARGEST:
        raise EmutraceError(f"{size:,} bytes are too many: give a --size up to {LARGEST:,}")
    process_table = reader.process_table
    first = min(targets, key=lambda each: ".so" in each.module)
    twins = [
        t
        for t in targets
        if t != first and (t.module, t.process_images) == (first.module, first.process_images)
    ]
    if twins:
        addresses = " or ".join(f"{each.start:#x}:{each.size}" for each in (first, *twins[:4]))
        raise EmutraceError(f"{first.module} has several such variables: give {addresses}")
    if (machine := process_table.machine) and first.start >= KERNEL_HALF:
        return first, WHOLE_MACHINE
    program = machine.program if machine else min(process_table.process_images)
    starts = reader.memory_facts.starts

    def rank(choice: tuple[Target, int]) -> tuple[int, ...]:
        target, process_image = choice[0], process_table.process_images[choice[1]]
        is_later = starts.get(process_image.id, 0) > time
        process = process_image.process
        return process != program, process, is_later, -process_image.id, ".so" in target.module

    choices = (
        (t, s)
        for t in targets
        for s in t.process_images or process_table.process_images
        if s in process_table.process_images
    )
    target, process_image = min(choices, key=rank)
    return target._replace(process_images=None), process_image
