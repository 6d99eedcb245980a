"""A recording's contents, each loaded when it is first needed."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from emutrace.base.errors import BadRecording
from emutrace.format.chunks import NEVER, Buffers, Chunk, ChunkKind, ChunkReader
from emutrace.format.code import Code
from emutrace.format.events import (
    AccessFilter,
    DamagedEvents,
    Words,
    decode_events,
    decode_phrases,
    spell_out,
)
from emutrace.format.facts import FinalStack, Head
from emutrace.format.memory_facts import MemoryFacts
from emutrace.format.processes import Note, ProcessImage, ProcessTable
from emutrace.format.sources import SourceTable
from emutrace.format.variables import VariableTable

MOST_JOINED = 4

Piece = tuple[int, Words]  # With the index of its chunk. It lasts until the next is asked for.

Table = TypeVar("Table", SourceTable, VariableTable)


class Segment(NamedTuple):
    checkpoint: Chunk | None  # None at the program's start.
    events: list[Chunk]

    @property
    def time(self) -> int:
        return self.checkpoint.time if self.checkpoint else 0


class RecordingReader:
    executes_again = False  # Its accesses come from a replay.

    def __init__(self, path: Path) -> None:
        self.file = ChunkReader(path)
        head = self.last_json(ChunkKind.HEAD, Head)
        if head is None:
            raise BadRecording(f"{path} is cut off before its first chunk: copy or record it again")
        self.head: dict[str, Any] = head

    @property
    def takes_turns(self) -> bool:
        """Whether a program's threads did, so that its events stand in their true order."""
        head = self.head
        return head["mode"] != "system" and bool(head.get("replayable") or head.get("takes_turns"))

    def last_json(self, kind: ChunkKind, shape: Any = Any) -> Any:
        found = self.file.of_kind(kind)
        return self.file.json(found[-1], shape) if found else None

    @cached_property
    def code(self) -> Code:
        code = Code()
        for chunk in self.file.of_kind(ChunkKind.CODE):
            self.file.load(chunk, code.extend)
        return code

    @cached_property
    def process_table(self) -> ProcessTable:
        process_table = ProcessTable()
        for chunk in self.file.of_kind(ChunkKind.NOTES):
            process_table.load(self.file.json(chunk, list[Note]))
        is_idle_machine = process_table.machine and not self.file.of_kind(ChunkKind.EVENTS)
        if not process_table.process_images and not is_idle_machine:  # Stand-ins go by this one.
            process_table.process_images[0] = ProcessImage(0, 0, 0, None, (), self.head["arch"])
        return process_table

    @cached_property
    def sources(self) -> dict[int, SourceTable]:
        return self._by_module(ChunkKind.SOURCES, SourceTable.unpack)

    @cached_property
    def variables(self) -> dict[int, VariableTable]:
        return self._by_module(ChunkKind.VARIABLES, VariableTable.unpack)

    def _by_module(
        self, kind: ChunkKind, unpack: Callable[[Sequence[bytes]], Table]
    ) -> dict[int, Table]:
        tables = {}
        for chunk in self.file.of_kind(kind):
            table = self.file.load(chunk, unpack)
            if table.module >= len(self.code.modules):
                raise self.file.damage(chunk)
            tables[table.module] = table
        return tables

    @cached_property
    def memory_facts(self) -> MemoryFacts:
        found = self.file.of_kind(ChunkKind.MEMORY)
        return self.file.load(found[-1], MemoryFacts.unpack) if found else MemoryFacts()

    @cached_property
    def final_stacks(self) -> list[FinalStack] | None:
        stacks: list[FinalStack] | None = self.last_json(ChunkKind.STACKS, list[FinalStack])
        if stacks and not self.code.has_frames(row for each in stacks for row in each["frames"]):
            raise self.file.damage(self.file.of_kind(ChunkKind.STACKS)[-1])
        return stacks

    @cached_property
    def has_late_copies(self) -> bool:
        """Whether the summary says that fibres' frames were copied in after a switch."""
        summary = self.last_json(ChunkKind.SUMMARY, dict[str, Any]) or {}
        overview = summary.get("overview")
        return isinstance(overview, dict) and overview.get("late_copies") is True

    def earliest_wake(self, chunk: Chunk) -> int:
        """From this chunk on, give the earliest time at which a thread goes on behind others."""
        return self._earliest_wakes[chunk.offset]

    @cached_property
    def _earliest_wakes(self) -> dict[int, int]:
        wakes, earliest, after = {}, NEVER, 0
        for chunk in reversed(self.file.chunks):
            if chunk.kind == ChunkKind.WAKE:  # It speaks of the events that follow it.
                earliest = wakes[after] = min(earliest, chunk.time)
            wakes[after := chunk.offset] = earliest
        return wakes

    def seek(self, time: int) -> Segment:
        """Give what to play back for `time` and on."""
        segments = self._segments()
        first = max(i for i, each in enumerate(segments) if not i or each.time < time)
        return _joined(segments[first:])

    def divide(self, most: int) -> list[Segment]:
        """Cut all events into a few segments of like size, which play back without one another."""
        segments = self._segments()
        size = math.ceil(len(segments) / most)
        return [_joined(segments[at : at + size]) for at in range(0, len(segments), size)]

    def backwards(
        self, time: int, most_joined: int = MOST_JOINED
    ) -> Iterator[tuple[Segment, float]]:
        """Cut all events into segments that start ever earlier, and grow as they go back. The
        first holds `time` and all after it. Each comes with the fraction that is then done."""
        segments = self._segments()
        first = start = max(i for i, each in enumerate(segments) if not i or each.time < time)
        end, size = len(segments), 1
        while end:
            yield _joined(segments[first:end]), 1 - first / (start + 1)
            first, end, size = max(first - size, 0), first, min(2 * size, most_joined)

    def _segments(self) -> list[Segment]:
        segments: list[Segment] = []
        for chunk in self.file.chunks:
            if chunk.kind == ChunkKind.CHECKPOINT:
                segments.append(Segment(chunk, []))
            elif chunk.kind == ChunkKind.EVENTS:
                segments = segments or [Segment(None, [])]
                segments[-1].events.append(chunk)
        return segments or [Segment(None, [])]

    def phrases(self, chunks: list[Chunk]) -> Iterator[Piece]:
        """Give the events as they are stored: in phrases, and without accesses."""
        buffers = Buffers()
        for index, chunk in enumerate(chunks):
            with self._decoding(chunk):
                phrased = decode_phrases(self.file.unpack(chunk, buffers, 1)[0], buffers)
            yield index, phrased

    def blocks(self, chunks: list[Chunk]) -> Iterator[Piece]:
        """The same with single blocks."""
        buffers = Buffers()
        for index, phrased in self.phrases(chunks):
            with self._decoding(chunks[index]):
                yield from ((index, words) for words in spell_out(phrased, buffers))

    def accesses(self, chunks: list[Chunk], access_filter: AccessFilter) -> Iterator[Piece]:
        """The same with accesses too. A second thread decodes the next chunk meanwhile."""
        buffers = (Buffers(), Buffers())

        def decode(index: int) -> Words:
            parts = self.file.unpack(chunks[index], buffers[index % 2])
            with self._decoding(chunks[index]):
                return decode_events(parts, buffers[index % 2], access_filter)

        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(decode, 0) if chunks else None
            for index in range(len(chunks)):
                assert ahead
                words = ahead.result()
                ahead = pool.submit(decode, index + 1) if index + 1 < len(chunks) else None
                yield index, words

    def held_before(self, process_image: int, time: int, address: int, size: int) -> bytes | None:
        """While it is read backwards, a replay can say what some bytes were before a time."""
        return None

    @contextmanager
    def _decoding(self, chunk: Chunk) -> Iterator[None]:
        try:
            yield
        except DamagedEvents:
            raise self.file.damage(chunk) from None


def _joined(segments: list[Segment]) -> Segment:
    return Segment(segments[0].checkpoint, [chunk for each in segments for chunk in each.events])
