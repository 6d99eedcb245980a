"""A recording's contents, each loaded when it is first needed."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from emutrace.errors import BadRecording
from emutrace.store.chunks import NEVER, Buffers, Chunk, ChunkReader, Kind
from emutrace.store.code import Code
from emutrace.store.events import (
    DamagedEvents,
    Sieve,
    Words,
    decode_events,
    decode_phrases,
    spell_out,
)
from emutrace.store.facts import FinalStack, Head
from emutrace.store.memory_facts import MemoryFacts
from emutrace.store.roster import Note, Roster, Scope
from emutrace.store.sources import SourceTable
from emutrace.store.variables import VariableTable

MOST_JOINED = 4

Piece = tuple[int, Words]  # With the index of its chunk. It lasts until the next is asked for.

Table = TypeVar("Table", SourceTable, VariableTable)


class Stretch(NamedTuple):
    checkpoint: Chunk | None  # None at the program's start.
    events: list[Chunk]

    @property
    def time(self) -> int:
        return self.checkpoint.time if self.checkpoint else 0


class RecordingReader:
    def __init__(self, path: Path) -> None:
        self.file = ChunkReader(path)
        head = self.last_json(Kind.HEAD, Head)
        if head is None:
            raise BadRecording(f"{path} is cut off before its first chunk: copy or record it again")
        self.head: dict[str, Any] = head

    def last_json(self, kind: Kind, shape: Any = Any) -> Any:
        found = self.file.of_kind(kind)
        return self.file.json(found[-1], shape) if found else None

    @cached_property
    def code(self) -> Code:
        code = Code()
        for chunk in self.file.of_kind(Kind.CODE):
            self.file.load(chunk, code.extend)
        return code

    @cached_property
    def roster(self) -> Roster:
        roster = Roster()
        for chunk in self.file.of_kind(Kind.NOTES):
            roster.load(self.file.json(chunk, list[Note]))
        is_idle_machine = roster.machine and not self.file.of_kind(Kind.EVENTS)
        if not roster.scopes and not is_idle_machine:  # Stand-ins go by this one.
            roster.scopes[0] = Scope(0, 0, 0, None, (), self.head["arch"])
        return roster

    @cached_property
    def sources(self) -> dict[int, SourceTable]:
        return self._by_module(Kind.SOURCES, SourceTable.unpack)

    @cached_property
    def variables(self) -> dict[int, VariableTable]:
        return self._by_module(Kind.VARIABLES, VariableTable.unpack)

    def _by_module(
        self, kind: Kind, unpack: Callable[[Sequence[bytes]], Table]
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
        found = self.file.of_kind(Kind.MEMORY)
        return self.file.load(found[-1], MemoryFacts.unpack) if found else MemoryFacts()

    @cached_property
    def final_stacks(self) -> list[FinalStack] | None:
        stacks: list[FinalStack] | None = self.last_json(Kind.STACKS, list[FinalStack])
        if stacks and not self.code.has_frames(row for each in stacks for row in each["frames"]):
            raise self.file.damage(self.file.of_kind(Kind.STACKS)[-1])
        return stacks

    def earliest_wake(self, chunk: Chunk) -> int:
        """From this chunk on, give the earliest time at which a thread goes on behind others."""
        return self._earliest_wakes[chunk.offset]

    @cached_property
    def _earliest_wakes(self) -> dict[int, int]:
        wakes, earliest, after = {}, NEVER, 0
        for chunk in reversed(self.file.chunks):
            if chunk.kind == Kind.WAKE:  # It speaks of the events that follow it.
                earliest = wakes[after] = min(earliest, chunk.time)
            wakes[after := chunk.offset] = earliest
        return wakes

    def seek(self, time: int) -> Stretch:
        """Give what to replay for `time` and on."""
        stretches = self._stretches()
        first = max(i for i, each in enumerate(stretches) if not i or each.time < time)
        return _joined(stretches[first:])

    def divide(self, most: int) -> list[Stretch]:
        """Cut all events into a few stretches of like size, which replay without one another."""
        stretches = self._stretches()
        size = math.ceil(len(stretches) / most)
        return [_joined(stretches[at : at + size]) for at in range(0, len(stretches), size)]

    def backwards(self, time: int) -> Iterator[tuple[Stretch, float]]:
        """Cut all events into stretches that start ever earlier, and grow as they go back. The
        first holds `time` and all after it. Each comes with the fraction that is then done."""
        stretches = self._stretches()
        first = start = max(i for i, each in enumerate(stretches) if not i or each.time < time)
        end, size = len(stretches), 1
        while end:
            yield _joined(stretches[first:end]), 1 - first / (start + 1)
            first, end, size = max(first - size, 0), first, min(2 * size, MOST_JOINED)

    def _stretches(self) -> list[Stretch]:
        stretches: list[Stretch] = []
        for chunk in self.file.chunks:
            if chunk.kind == Kind.CHECKPOINT:
                stretches.append(Stretch(chunk, []))
            elif chunk.kind == Kind.EVENTS:
                stretches = stretches or [Stretch(None, [])]
                stretches[-1].events.append(chunk)
        return stretches or [Stretch(None, [])]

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

    def accesses(self, chunks: list[Chunk], sieve: Sieve) -> Iterator[Piece]:
        """The same with accesses too. A second thread decodes the next chunk meanwhile."""
        buffers = (Buffers(), Buffers())

        def decode(index: int) -> Words:
            parts = self.file.unpack(chunks[index], buffers[index % 2])
            with self._decoding(chunks[index]):
                return decode_events(parts, buffers[index % 2], sieve)

        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(decode, 0) if chunks else None
            for index in range(len(chunks)):
                assert ahead
                words = ahead.result()
                ahead = pool.submit(decode, index + 1) if index + 1 < len(chunks) else None
                yield index, words

    @contextmanager
    def _decoding(self, chunk: Chunk) -> Iterator[None]:
        try:
            yield
        except DamagedEvents:
            raise self.file.damage(chunk) from None


def _joined(stretches: list[Stretch]) -> Stretch:
    return Stretch(stretches[0].checkpoint, [chunk for each in stretches for chunk in each.events])
