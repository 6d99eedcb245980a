"""Values over time, for each process: mapped memory, memory traffic, and watched variables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.memory.places import Places, Target, filter_for
from emutrace.arch import KERNEL_HALF, by_name
from emutrace.base.errors import EmutraceError
from emutrace.engine.engine import Window
from emutrace.engine.observers.accesses import Accesses
from emutrace.engine.playback import Playback, Progress
from emutrace.format.memory_facts import SAMPLE, Samples, Series, thinned, within
from emutrace.format.reader import RecordingReader

NAMES = {
    Series.MAPPED: "mapped memory",
    Series.LOADED: "memory loaded",
    Series.STORED: "memory stored",
}
MOST_SAMPLES, MOST_WATCHED_SAMPLES = 10_000, 100_000
WIDEST = 8
WHOLE_MACHINE = 0  # As a process image.


@dataclass(frozen=True)
class MemoryCounter:
    name: str
    pid: int | None  # None for a kernel's variable, or its idle tasks' traffic.
    counts_bytes: bool
    times: NDArray[np.uint64]
    values: NDArray[np.int64]


def watched_targets(places: Places, names: Sequence[str]) -> dict[str, list[Target]]:
    found = {name: places.find(name) for name in names}
    for name, targets in found.items():
        if (size := max(each.size for each in targets)) > WIDEST:
            raise EmutraceError(
                f"--watch takes a number of up to {WIDEST} bytes, and {name} has {size:,}: "
                f"name a part of it, such as {name}:8 or {name}+8:4"
            )
    return found


def memory_counters(
    reader: RecordingReader,
    start: int,
    end: int,
    watched: Mapping[str, Sequence[Target]],
    progress: Progress | None = None,
) -> Iterator[MemoryCounter]:
    samples = within(reader.memory_facts.samples, start, end)
    yield from _counters(reader, thinned(samples, MOST_SAMPLES), dict(NAMES.items()), True)
    if watched:
        named = [(name, target) for name, targets in watched.items() for target in targets]
        series = [list(watched).index(name) for name, _ in named]
        samples = _watch(reader, [target for _, target in named], series, start, end, progress)
        yield from _counters(reader, samples, dict(enumerate(watched)), False)


def _counters(
    reader: RecordingReader, samples: Samples, names: Mapping[Any, str], counts_bytes: bool
) -> Iterator[MemoryCounter]:
    known, groups = reader.process_table.process_images, defaultdict(list)
    keys = samples[["process_image", "series"]]
    for own in np.split(samples, np.flatnonzero(keys[1:] != keys[:-1]) + 1) if len(keys) else ():
        process_image, name = int(own["process_image"][0]), names[int(own["series"][0])]
        if process_image == WHOLE_MACHINE:
            groups[name, 0].append(own)
        elif process_image in known:  # A fork may have failed.
            pid = known[process_image].pid
            groups[
                name if pid else f"{name}, {reader.process_table.thread_name(process_image, 0)}",
                pid,
            ].append(own)
    for (name, pid), programs in groups.items():
        own = np.concatenate(programs)
        yield MemoryCounter(name, pid or None, counts_bytes, own["time"], own["value"])


def _watch(
    reader: RecordingReader,
    targets: Sequence[Target],
    series: Sequence[int],
    start: int,
    end: int,
    progress: Progress | None,
) -> Samples:
    playback = Playback(reader, Window(start, end))
    observer = Accesses(playback.engine)
    playback.access_filter = filter_for(targets)
    variables: dict[tuple[int, int], _WatchedInteger] = {}
    batches, count = [np.empty(0, SAMPLE)], 0
    for _ in playback.batches(progress):
        accesses = observer.take_rows()
        for index, target in enumerate(targets):
            own = accesses[target.holds(accesses) & (accesses["has_value"] != 0)]
            if reader.process_table.machine and target.start >= KERNEL_HALF:
                own["process_image"] = WHOLE_MACHINE
            for process_image in np.unique(own["process_image"]).tolist():
                known = reader.process_table.process_images.get(process_image)
                guest = by_name(known.arch if known else reader.head["arch"])
                variable = variables.setdefault(
                    (index, process_image), _WatchedInteger(target, guest.byte_order)
                )
                batches.append(variable.changes(own[own["process_image"] == process_image]))
                batches[-1]["process_image"], batches[-1]["series"] = process_image, series[index]
                count += len(batches[-1])
        if count > 4 * MOST_WATCHED_SAMPLES:
            batches, count = [thinned(np.concatenate(batches), MOST_WATCHED_SAMPLES)], 0
    return thinned(np.concatenate(batches), MOST_WATCHED_SAMPLES)


class _WatchedInteger:
    """A signed integer, which accesses may show piece by piece."""

    def __init__(self, target: Target, byte_order: str) -> None:
        self._target, self._is_reversed = target, byte_order == "big"
        self._bytes = np.full(target.size, -1, np.int64)  # -1 while it is not known.
        self._value: int | None = None
        self._time = np.zeros(1, np.uint64)

    def changes(self, accesses: NDArray[Any]) -> Samples:
        from emutrace.analysis.memory.contents import bytes_of  # It is slow to import.

        rows, offsets, values = bytes_of(accesses, self._target)
        size = self._target.size
        table = np.full((len(accesses) + 1, size), -1, np.int64)
        table[0], table[rows + 1, offsets] = self._bytes, values
        latest = np.maximum.accumulate((table >= 0) * np.arange(len(table))[:, None])
        table = table[latest, np.arange(size)][1:]
        self._bytes, is_known = table[-1], (table >= 0).all(axis=1)
        digits = table[is_known][:, ::-1] if self._is_reversed else table[is_known]
        numbers = (digits << 8 * np.arange(WIDEST - size, WIDEST)).sum(axis=1) >> 8 * (
            WIDEST - size
        )
        samples = np.zeros(len(numbers), SAMPLE)
        # Accesses come in their true order, which a thread's own clock may contradict.
        times = np.maximum.accumulate(np.concatenate([self._time, accesses["time"][is_known]]))
        samples["time"], samples["value"], self._time = times[1:], numbers, times[-1:]
        if not len(numbers):
            return samples
        is_new = np.append(int(numbers[0]) != self._value, numbers[1:] != numbers[:-1])
        self._value = int(numbers[-1])
        return np.asarray(samples[is_new])
