"""Finds threads that take locks in orders which could deadlock."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emutrace.engine.engine import Rows
from emutrace.engine.observers.races import Races

MOST_TRIES = 2_000_000


class Nesting(NamedTuple):
    """A thread holds one lock and asks for another. Both are rows of struct lock_use."""

    held: int
    wanted: int
    source: int  # Their locks.
    target: int
    nesting: int
    places: tuple[int, int]  # The callers of both.


class CycleSearch:
    def __init__(self, races: Races) -> None:
        self.uses: Rows = races.state.uses.take()
        self._knowns = races.state.knowns.take().tolist()
        names = ["strand", "serial", "first_use", "uses", "first_known", "knowns"]
        self._nestings = races.state.nestings.take()[names].tolist()
        self._locks, self._shared, self._times = (
            self.uses[each].tolist() for each in ("lock", "is_shared", "time")
        )
        self._steps: dict[int, list[Nesting]] = defaultdict(list)  # By source.
        self._told: set[tuple[int, int]] = set()
        self._tries = 0
        for step in self._cyclic_steps():
            self._steps[step.source].append(step)

    @property
    def is_partial(self) -> bool:
        return self._tries > MOST_TRIES

    def cycles(self) -> Iterator[list[Nesting]]:
        """The shortest come first. Code that has been in one is not shown in others."""
        threads = {self._nestings[x.nesting][1] for steps in self._steps.values() for x in steps}
        for length in range(2, min(len(threads), len(self._steps)) + 1):
            for first in [each for steps in self._steps.values() for each in steps]:
                if cycle := self._complete([first], length):
                    self._told.update(each.places for each in cycle)
                    yield sorted(cycle, key=lambda each: self._times[each.wanted])
            if self.is_partial:
                return

    def _cyclic_steps(self) -> list[Nesting]:
        """Leave out those from a lock that none leads to, or to one that none leads from."""
        callers, locks = self.uses["callers"].tolist(), self._locks
        steps = [
            Nesting(held, last, locks[held], locks[last], number, (callers[held], callers[last]))
            for number, (_, _, first, count, *_) in enumerate(self._nestings)
            for last in [first + count - 1]
            for held in range(first, last)
            if locks[held] != locks[last]
        ]
        ends = np.array([(each.source, each.target) for each in steps], np.uint64).reshape(-1, 2)
        kept = np.arange(len(steps))
        while True:
            sources, targets = ends[kept].T
            stays = np.isin(sources, targets) & np.isin(targets, sources)
            if stays.all():
                return [steps[each] for each in kept.tolist()]
            kept = kept[stays]

    def _complete(self, path: list[Nesting], length: int) -> list[Nesting] | None:
        first, last = path[0], path[-1]
        if len(path) == length:
            is_new = not self._told.issuperset(each.places for each in path)
            return path if is_new and self._blocks(last, first) else None
        for step in self._steps.get(last.target, ()):
            self._tries += 1
            if self.is_partial:
                break
            closes = step.target == first.source
            if (
                step.source > first.source
                and closes == (len(path) + 1 == length)
                and (length == 2 or not self._told.issuperset((step.places, last.places)))
                and self._blocks(last, step)
                and all(self._can_meet(each.nesting, step.nesting) for each in path)
                and (cycle := self._complete([*path, step], length))
            ):
                return cycle
        return None

    def _blocks(self, asker: Nesting, holder: Nesting) -> bool:
        return not (self._shared[asker.wanted] and self._shared[holder.held])

    def _can_meet(self, one: int, other: int) -> bool:
        """Whether two threads can be at these at once."""
        ours, theirs = self._held_in(one), self._held_in(other)
        return (
            self._nestings[one][1] != self._nestings[other][1]
            and all(ours[lock] and theirs[lock] for lock in ours.keys() & theirs.keys())
            and not self._precedes(one, other)
            and not self._precedes(other, one)
        )

    def _held_in(self, nesting: int) -> dict[int, bool]:
        """Give whether each lock is shared."""
        _, _, first, count, *_ = self._nestings[nesting]
        return {self._locks[at]: self._shared[at] for at in range(first, first + count - 1)}

    def _precedes(self, one: int, other: int) -> bool:
        strand, _, first, count, *_ = self._nestings[one]
        *_, first_known, knowns = self._nestings[other]
        known = self._knowns[first_known + strand] if strand < knowns else 0
        return bool(known > self._times[first + count - 1])
