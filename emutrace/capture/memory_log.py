"""Follows what is mapped, and how much is loaded and stored, while the guest runs."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from emutrace.base.c import NOTE_FORK, NOTE_PLACEMENT, MemoryChangeKind
from emutrace.base.intervals import IntervalMap
from emutrace.engine.engine import END_OF_TIME, Engine
from emutrace.engine.observers.memory_notes import MemoryNotes
from emutrace.format.memory_facts import SAMPLE, MemoryFacts, Series, SharedMapping, thinned, within

MOST_SAMPLES = 1 << 17


@dataclass
class MappedPages:
    """What a process has mapped since its exec."""

    mapped: IntervalMap[bool] = field(default_factory=IntervalMap)
    size: int = 0
    heap: tuple[int, int] | None = None

    @property
    def total(self) -> int:
        return self.size + (max(self.heap[1] - self.heap[0], 0) if self.heap else 0)

    def cover(self, start: int, end: int, is_mapped: bool) -> None:
        covered = sum(high - low for low, high, _ in self.mapped.within(start, end))
        self.size += (end - start) * is_mapped - covered
        self.mapped.put(start, end, is_mapped or None)


class SharedPages:
    """Follows the mappings whose bytes others may write."""

    def __init__(self, mappings: list[SharedMapping]) -> None:
        self._mappings = mappings
        self._live: dict[int, list[int]] = defaultdict(list)  # Indexes, by process image.
        self.announced: dict[tuple[int, int], int] = {}  # By process image and address.

    def cover(self, time: int, process_image: int, start: int, end: int) -> None:
        for index in self._live.pop(process_image, []):
            old = self._mappings[index]
            if old.end <= start or end <= old.start:
                self._live[process_image].append(index)
                continue
            self._mappings[index] = old._replace(until=time)
            self._add(old._replace(end=start, since=time))
            self._add(old._replace(start=end, first=old.first + end - old.start, since=time))
        if (first := self.announced.pop((process_image, start), None)) is not None:
            self._add(SharedMapping(process_image, start, end, first, time + 1))

    def fork(self, parent: int, child: int) -> None:
        for index in self._live.get(parent, ()):
            self._add(self._mappings[index]._replace(process_image=child, since=0))

    def _add(self, mapping: SharedMapping) -> None:
        if mapping.start < mapping.end < 2**64 and len(self._mappings) < MOST_SAMPLES:
            self._live[mapping.process_image].append(len(self._mappings))
            self._mappings.append(mapping._replace(first=mapping.first % 2**62))


class CopiedPages:
    """Follows the private mappings of files, through which later writes to those may show."""

    def __init__(self, stale: set[tuple[int, int]]) -> None:
        self._stale = stale
        self._by_file: dict[int, set[tuple[int, int]]] = defaultdict(set)
        self._shared: set[int] = set()
        self.announced: dict[tuple[int, int], int] = {}  # By process image and address.

    def on_mapping(self, process_image: int, start: int, end: int) -> None:
        if (file := self.announced.pop((process_image, start), None)) and end < 2**64:
            (self._stale if file in self._shared else self._by_file[file]).add((start, end))

    def on_write(self, file: int, may_go_on: bool) -> None:
        self._stale.update(self._by_file.pop(file, ()))
        if may_go_on:
            self._shared.add(file)


class MemoryLog:
    def __init__(self, engine: Engine, with_placements: bool) -> None:
        self._notes = MemoryNotes(engine, with_placements)
        self._facts = MemoryFacts()
        self._spaces: dict[int, MappedPages] = defaultdict(MappedPages)
        self._traffic: dict[tuple[int, Series], int] = defaultdict(int)
        self._shared = SharedPages(self._facts.shared)
        self._copied = CopiedPages(self._facts.stale)
        self._latest: dict[int, int] = {}
        self._new: list[tuple[int, int, int, int]] = []

    def note_placements(self) -> None:
        self._notes.state.with_placements = True

    def collect(self, since: int) -> None:
        for time, first, second, process_image, kind in self._notes.take_rows().tolist():
            # A process's threads each have a clock, but its counters must not go back in time.
            latest = self._latest[process_image] = max(time, self._latest.get(process_image, 0))
            if kind == NOTE_PLACEMENT:
                self._facts.placements.add((process_image, first))
                self._facts.starts.setdefault(process_image, time)
            elif kind == NOTE_FORK:
                self._on_fork(time, process_image, first)
            elif kind == MemoryChangeKind.TRAFFIC:
                for series, more in ((Series.LOADED, first), (Series.STORED, second)):
                    self._traffic[process_image, series] += more
                    total = self._traffic[process_image, series] % 2**63
                    self._new.append((latest, total, process_image, series))
            elif kind == MemoryChangeKind.SHARED:
                self._shared.announced[process_image, first] = second
            elif kind == MemoryChangeKind.COPIED:
                self._copied.announced[process_image, first] = second
            elif kind == MemoryChangeKind.FILE_WRITTEN:
                self._copied.on_write(first, bool(second))
            elif kind == MemoryChangeKind.LENT:
                self._facts.lent.setdefault(process_image, first)
            elif kind != MemoryChangeKind.DISCARDED:
                if kind != MemoryChangeKind.BREAK:
                    self._copied.on_mapping(process_image, first, first + second)
                    self._shared.cover(time, process_image, first, first + second)
                self._on_mapping(latest, process_image, kind, first, second)
        if len(self._new) > MOST_SAMPLES // 4:
            self.facts(since)

    def facts(self, since: int) -> MemoryFacts:
        """Forget the samples that events before `since` would need."""
        samples = np.concatenate([self._facts.samples, np.array(self._new, SAMPLE)])
        self._facts.samples = within(thinned(samples, MOST_SAMPLES), since, END_OF_TIME)
        self._new = []
        return self._facts

    def _on_fork(self, time: int, parent: int, child: int) -> None:
        self._facts.forks[child] = (parent, time)
        self._shared.fork(parent, child)
        space = self._spaces[parent]
        self._spaces[child] = replace(space, mapped=space.mapped.copy())
        self._new.append((time, space.total % 2**63, child, Series.MAPPED))

    def _on_mapping(
        self, time: int, process_image: int, kind: int, address: int, size: int
    ) -> None:
        space = self._spaces[process_image]
        if kind == MemoryChangeKind.BREAK:
            space.heap = (space.heap[0] if space.heap else address, address)
        else:
            space.cover(address, address + size, kind == MemoryChangeKind.MAPPED)
        self._new.append((time, space.total % 2**63, process_image, Series.MAPPED))
