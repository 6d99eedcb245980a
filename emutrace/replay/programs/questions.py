"""Answers questions about memory by executing again only what they need.

To the analyses it is a recording with accesses. They come from a replay as each chunk is read.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice

import numpy as np

from emutrace.analysis.memory.contents import Contents, choose
from emutrace.analysis.memory.places import Target
from emutrace.base import c
from emutrace.base.c import OpKind
from emutrace.base.intervals import ADDRESS_SPACE, PAGE
from emutrace.engine.engine import END_OF_TIME, WHOLE_RUN, Window
from emutrace.engine.playback import Progress
from emutrace.format.chunks import Chunk
from emutrace.format.events import AccessFilter, Words
from emutrace.format.reader import Piece, RecordingReader, Segment
from emutrace.replay.kept import key_of
from emutrace.replay.programs import snapshots
from emutrace.replay.programs.execution import Execution, Place
from emutrace.replay.programs.merge import Accesses, Merger, Part, parts_of
from emutrace.replay.programs.moments import place_after
from emutrace.replay.programs.sandbox import Failed, Watch
from emutrace.replay.programs.sightings import FEW_ROWS, Sightings

# The instructions of a part, which bound the rows that wait for it.
WHOLE_MEMORY_PART, NARROW_PART = 1 << 20, 1 << 22
NOWHERE = (range(ADDRESS_SPACE - 1, ADDRESS_SPACE),)  # To watch this takes no new translation.
MAPPING_OPS = (OpKind.MAP, OpKind.UNMAP, OpKind.MOVE, OpKind.ADVISE)


class Search:
    """An execution that goes wherever it is needed, by way of the cache's checkpoints."""

    def __init__(
        self,
        execution: Execution,
        window: Window = WHOLE_RUN,
        progress: Progress | None = None,
    ) -> None:
        self.execution, self.window, self._progress = execution, window, progress
        reader, self._chunks = execution.reader, execution.chunks
        facts = (reader.head, reader.file.chunks, sorted(execution.images))
        self.key = key_of(facts, reader.head.get("withheld", {}))
        self._snapshots = snapshots.Snapshots(execution, self.key)
        self._inputs = execution.inputs
        self._numbers = {each: number for number, each in enumerate(self._chunks.events)}
        self.seen: Sightings | None = None  # It is told of the chunks that are passed.

    def go_to(self, place: Place) -> None:
        execution = self.execution
        if execution.place == place:
            return
        self._snapshots.go_near(place)
        first = execution.place.chunk
        self._watch_nothing()
        for number in range(first, place.chunk):
            if self.seen and execution.place == Place(number) and not self.seen.knows(number):
                self._look_at(number, self.seen)
            else:
                execution.run_to(Place(number + 1))
            if number + 1 < len(self._chunks):
                self._snapshots.save_if_due(number + 1 == place.chunk)
            if self._progress and not self.seen:
                self._progress((number + 1 - first) / (place.chunk - first))
        execution.run_to(place)

    @cached_property
    def end(self) -> int:
        """Give the first chunk from which on all is past the window."""
        steps, end = self._chunks, self.window.end
        first = len(steps) if end == END_OF_TIME else steps.first_with(end)
        for number, following in islice(enumerate(steps.events[1:]), first, None):
            if min(steps[number].floor, self.execution.reader.earliest_wake(following)) >= end:
                return number + 1
        return len(steps)

    def to_play(self, chunks: list[Chunk]) -> range:
        """Give the numbers of some chunks in a row, up to the last that matters."""
        first = self._numbers[chunks[0]] if chunks else 0
        numbers = range(first, min(first + len(chunks), self.end))
        wanted = [each for each in numbers if not self.seen or self._may_have_any(each, self.seen)]
        return range(first, wanted[-1] + 1 if wanted else 0)

    def _may_have_any(self, number: int, seen: Sightings) -> bool:
        """Whether an instruction or the kernel touched the ranges in a chunk."""
        if not seen.knows(number):
            self.go_to(Place(number))
            self._look_at(number, seen)
        if seen.accesses(number) != {}:
            return True
        ops = self._inputs.of_events(self._chunks.events[number]).ops
        is_store = (ops["kind"] == OpKind.WRITE) & (ops["flags"] & c.WRITE_IS_STORE != 0)
        sizes = np.where(is_store, ops["bytes"], ops["size"] * np.isin(ops["kind"], MAPPING_OPS))
        starts, sizes = ops["address"][sizes > 0], sizes[sizes > 0]
        return any(
            ((starts < np.uint64(each.stop)) & (starts + sizes > np.uint64(each.start))).any()
            for each in seen.watch.ranges
        )

    def events(self, number: int, watch: Watch) -> Iterator[Words]:
        """Give a chunk's, with the accesses of the window and maybe some more."""
        chunk, inputs = self._chunks[number], self._inputs.of_events(self._chunks.events[number])
        merger = Merger(chunk, inputs, _envelope(watch))
        if self.seen and (found := self.seen.accesses(number)) is not None:
            yield from merger.merge(len(chunk.tables.path), found)
            return
        watch = self.seen.watch if self.seen else watch
        for part in self._parts(number, watch):
            yield from merger.merge(part.path_end, self.accesses_of(part, watch))

    def accesses_of(self, part: Part, watch: Watch) -> Accesses | None:
        if part.times.stop < self.window.start or part.times.start > self.window.end:
            return None
        self.go_to(part.start)
        return self.run(part, watch)

    def _parts(self, number: int, watch: Watch) -> Iterator[Part]:
        size = NARROW_PART if watch.ranges else WHOLE_MEMORY_PART
        return parts_of(number, self._chunks[number], size)

    def run(self, part: Part, watch: Watch) -> Accesses:
        self.execution.watch(watch)
        self.execution.run_to(part.end)
        return self.execution.take_accesses()

    def _look_at(self, number: int, seen: Sightings) -> None:
        """Run a whole chunk."""
        if self._progress:
            self._progress(min(seen.count / self.end, 0.99))
        found: list[Accesses] = []
        count, pools = 0, self.execution.pools
        pools.take_marks()
        for part in self._parts(number, seen.watch):
            found.append(self.run(part, seen.watch))
            if (count := count + sum(map(len, found[-1].values()))) > FEW_ROWS:
                break
        self._watch_nothing()
        self.execution.run_to(Place(number + 1))
        images = {image for each in found for image in each}
        rows = {x: np.concatenate([each[x] for each in found if x in each]) for x in images}
        seen.add(number, None if count > FEW_ROWS else rows, pools.take_marks())

    def _watch_nothing(self) -> None:
        self.execution.watch(self.seen.watch._replace(ranges=NOWHERE) if self.seen else None)


@contextmanager
def _telling_differences(execution: Execution) -> Iterator[None]:
    try:
        yield
    except Failed as failed:
        from emutrace.replay.programs.differences import describe
        from emutrace.replay.replayer import ReplayDiffers  # It is slow to import.

        raise ReplayDiffers(describe(failed, execution)) from None


class ReplayingReader(RecordingReader):
    """It has the accesses of a window. Its QEMUs last as long as a pass through it does."""

    executes_again = True

    def __init__(self, reader: RecordingReader, window: Window, progress: Progress | None) -> None:
        head: dict[str, object] = {
            **reader.head,
            "accesses": True,
            "mem_functions": [],
            "mem_range": None,
        }
        vars(self).update(vars(reader), head=head)
        self._recorded, self._window, self._progress = reader, window, progress or (lambda _: None)
        self._looking_back: ExitStack | None = None
        self._search: Search | None = None

    def accesses(self, chunks: list[Chunk], access_filter: AccessFilter) -> Iterator[Piece]:
        watch = Watch(tuple(access_filter.ranges), not access_filter.stores_only)
        with ExitStack() as own:
            search = self._search or self._begin(self._looking_back or own, access_filter, watch)
            own.enter_context(_telling_differences(search.execution))
            for index, number in enumerate(search.to_play(chunks)):
                if search.seen:
                    self._progress(1)
                yield from ((index, words) for words in search.events(number, watch))

    def backwards(self, time: int, most_joined: int = 1) -> Iterator[tuple[Segment, float]]:
        """The execution notes the accesses on its way to the latest. A segment that has none is
        not played at all."""
        with ExitStack() as self._looking_back:
            for segment, done in super().backwards(time, most_joined):
                if not self._search or done == 1 or self._has_any(self._search, segment):
                    yield segment, done
        self._progress(1)

    def held_before(self, process_image: int, time: int, address: int, size: int) -> bytes | None:
        if not (search := self._search):
            return None
        execution = search.execution
        with _telling_differences(execution):
            search.go_to(place_after(execution, process_image, time - 1))
            has_begun = process_image in execution.processes
            return execution.read(process_image, address, size) if has_begun else None

    def _has_any(self, search: Search, segment: Segment) -> bool:
        with _telling_differences(search.execution):
            return bool(search.to_play(segment.events))

    def _begin(self, resources: ExitStack, access_filter: AccessFilter, watch: Watch) -> Search:
        execution = resources.enter_context(
            Execution(self._recorded, images=access_filter.process_images)
        )
        search = Search(execution, self._window, self._progress)
        if resources is self._looking_back:
            self._search, search.seen = search, Sightings(search.key, watch, resources)
        return search


def read_memory(
    reader: RecordingReader, targets: Sequence[Target], time: int, progress: Progress | None
) -> Contents:
    """A process that has ended shows what it had last. Only what is not mapped is unknown."""
    target, image = choose(reader, targets, time)
    data, known, end = bytearray(), bytearray(), target.span.stop
    with Execution(reader, images=[image]) as execution, _telling_differences(execution):
        Search(execution, progress=progress).go_to(place_after(execution, image, time))
        while (at := target.start + len(data)) < end:
            found = execution.read(image, at, end - at) if image in execution.processes else b""
            gap = bytes(0 if found else min(PAGE - at % PAGE, end - at))
            data += found + gap
            known += b"\1" * len(found) + gap
    pid, sure = reader.process_table.process_images[image].pid, (False,) * len(data)
    return Contents(time, pid, target.start, bytes(data), tuple(map(bool, known)), (), sure, True)


def _envelope(watch: Watch) -> range:
    ranges = watch.ranges or [range(ADDRESS_SPACE)]
    return range(min(each.start for each in ranges), max(each.stop for each in ranges))
