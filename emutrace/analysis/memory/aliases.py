"""Finds the other addresses, of any process, at which a place's bytes lie."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emutrace.analysis.memory.places import Target
from emutrace.arch import KERNEL_HALF
from emutrace.engine.engine import END_OF_TIME
from emutrace.format.memory_facts import SharedMapping
from emutrace.format.reader import RecordingReader

SHARED, WHOLE_MACHINE = -1, 0  # As a space. Any other is the process image that owns the memory.


class View(NamedTuple):
    """Some addresses through which, for a time, accesses reach a place."""

    target: Target
    first: int  # What the target's first byte is called in its space.
    space: int | None = None  # None if each process image has its own.
    since: int = 0
    until: int = END_OF_TIME


def is_machines(reader: RecordingReader, target: Target) -> bool:
    """Whether all tasks have the same bytes there."""
    machine = reader.process_table.machine
    return machine is not None and (target.start >= KERNEL_HALF or not machine.release)


def every_view(reader: RecordingReader, targets: Sequence[Target]) -> list[View]:
    """An access belongs to the first that fits."""
    shared = {
        view: None
        for target in targets
        for mapping in reader.memory_facts.shared
        if target.process_images is None or mapping.process_image in target.process_images
        for view in _aliases(reader, target, mapping)
    }
    own = (View(t, t.start, WHOLE_MACHINE if is_machines(reader, t) else None) for t in targets)
    return [*shared, *own]


def views_at(reader: RecordingReader, target: Target, process_image: int, time: int) -> list[View]:
    """Give those that tell what one process image had there at a time. The first is its own."""
    if is_machines(reader, target):
        return [View(target, target.start, WHOLE_MACHINE)]
    facts = reader.memory_facts
    for mapping in facts.shared:
        is_own = mapping.process_image == process_image
        is_there = mapping.start <= target.start < mapping.end
        if is_there and is_own and mapping.since <= time < mapping.until:
            own = _view(mapping, mapping.first + target.start - mapping.start, target.size)
            return [own, *_aliases(reader, target, mapping)]
    # A child inherits what was known at the fork.
    ends, heir = {process_image: END_OF_TIME}, process_image
    while (fork := facts.forks.get(heir)) and fork[0] not in ends:
        ends[fork[0]], heir = min(ends[heir], fork[1] + 1), fork[0]
    owned = {each: target._replace(process_images=frozenset([each])) for each in ends}
    return [View(owned[each], target.start, process_image, until=ends[each]) for each in ends]


def _aliases(reader: RecordingReader, target: Target, mapping: SharedMapping) -> Iterator[View]:
    start, end = max(target.start, mapping.start), min(target.span.stop, mapping.end)
    for other in reader.memory_facts.shared if start < end else ():
        view = _view(other, mapping.first + start - mapping.start, end - start)
        if view.target.size > 0:
            yield view


def _view(mapping: SharedMapping, first: int, size: int) -> View:
    start = mapping.start + first - mapping.first
    low, high = max(start, mapping.start), min(start + size, mapping.end)
    target = Target(low, high - low, frozenset([mapping.process_image]))
    return View(target, first + low - start, SHARED, mapping.since, mapping.until)
