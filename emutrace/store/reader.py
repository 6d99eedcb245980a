"""A recording's contents, each loaded when it is first needed."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from emutrace.errors import BadRecording
from emutrace.store.chunks import Buffers, Chunk, ChunkReader, Kind
from emutrace.store.code import Code
from emutrace.store.events import Words, decode_events
from emutrace.store.roster import Roster
from emutrace.store.sources import SourceTable


class RecordingReader:
    def __init__(self, path: Path) -> None:
        self.file = ChunkReader(path)
        head = self.last_json(Kind.HEAD)
        if head is None:
            raise BadRecording(f"{path} is cut off before its first chunk: copy or record it again")
        self.head: dict[str, Any] = head

    def last_json(self, kind: Kind) -> Any:
        found = self.file.of_kind(kind)
        return self.file.json(found[-1]) if found else None

    @cached_property
    def code(self) -> Code:
        code = Code()
        for chunk in self.file.of_kind(Kind.CODE):
            code.extend(self.file.parts(chunk))
        return code

    @cached_property
    def roster(self) -> Roster:
        roster = Roster()
        for chunk in self.file.of_kind(Kind.NOTES):
            roster.load(self.file.json(chunk))
        return roster

    @cached_property
    def sources(self) -> dict[int, SourceTable]:
        tables = (SourceTable.unpack(self.file.parts(c)) for c in self.file.of_kind(Kind.SOURCES))
        return {table.module: table for table in tables}

    def seek(self, time: int) -> tuple[Chunk | None, list[Chunk]]:
        """Give the checkpoint, if any, and the events from which to replay `time` and on."""
        checkpoint, events = None, list[Chunk]()
        for chunk in self.file.chunks:
            if chunk.kind == Kind.EVENTS:
                events.append(chunk)
            elif chunk.kind == Kind.CHECKPOINT and (
                chunk.time < time or not (events or checkpoint)
            ):
                checkpoint, events = chunk, []
        return checkpoint, events

    def events(self, chunks: list[Chunk], with_accesses: bool) -> Iterator[Words]:
        """Decode each chunk on a second thread while the caller works on the one before."""
        buffers = (Buffers(), Buffers())

        def decode(index: int) -> Words:
            parts = self.file.unpack(chunks[index], buffers[index % 2], 3 if with_accesses else 1)
            return decode_events(parts, buffers[index % 2])

        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(decode, 0) if chunks else None
            for following in range(1, len(chunks) + 1):
                assert ahead
                words = ahead.result()
                ahead = pool.submit(decode, following) if following < len(chunks) else None
                yield words
