"""Appends to a recording, so that whatever is on disk at any moment can be opened."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from emutrace.base.output import Output
from emutrace.format import chunks
from emutrace.format.chunks import NEVER, ChunkKind, ChunkWriter
from emutrace.format.code import Code, Extent
from emutrace.format.events import EventEncoder, Words
from emutrace.format.processes import ProcessTable

if TYPE_CHECKING:
    from emutrace.format.inputs import InputWriter


@dataclass(eq=False, repr=False)
class _HeldSegment:
    """A checkpoint and the events that follow it: enough to play back alone."""

    first_instruction: int
    time: int = 0
    chunks: list[tuple[ChunkKind, bytes, int]] = field(default_factory=list)


class RecordingWriter:
    def __init__(
        self,
        output: Output,
        code: Code,
        process_table: ProcessTable,
        has_accesses: bool,
        keep_last: int | None,
    ) -> None:
        """With `keep_last`, events stay in memory, and only enough for so many instructions."""
        self._output, self.file = output, ChunkWriter(output)
        self._code, self._process_table = code, process_table
        self._saved = Extent()
        self._encoder = EventEncoder(has_accesses)
        self._time, self._earliest_wake = 0, NEVER
        self._keep_last = keep_last
        self.dropped_until = 0  # The time before which `keep_last` has left no events.
        self.has_events = False  # In the file, or with `keep_last` ready to be copied to one.
        self._segments = deque([_HeldSegment(0)])
        # Accesses make so many bytes that compressing them is worth a core of its own.
        self._compressor = ThreadPoolExecutor(1) if has_accesses else None
        self._unwritten: Callable[[], None] | None = None
        self._inputs: InputWriter | None = None

    def keep_inputs(self) -> "InputWriter":
        from emutrace.format.inputs import InputWriter  # Only `record` waits for it.

        self._inputs = InputWriter(self.file)
        self._encoder.take_inputs = self._inputs.take_from
        return self._inputs

    @property
    def waiting_words(self) -> int:
        return self._encoder.words

    def add_events(self, words: Words) -> Words:
        """Give them back in phrases and without their accesses, which is quicker to play back."""
        return self._encoder.add(words)

    def note_wake(self, time: int) -> None:
        """Say that among the events just added, a thread went on at a time behind the others."""
        self._earliest_wake = min(self._earliest_wake, time)

    def _announce_events(self) -> None:
        """Write what must come just before the chunk of events that it speaks of."""
        if self._inputs:
            self._inputs.flush()
        if self._earliest_wake != NEVER:
            self._add(ChunkKind.WAKE, chunks.pack(b""), self._earliest_wake)
            self._earliest_wake = NEVER

    def flush(self, time: int) -> None:
        """End the chunk of events. `time` is the latest that they have reached."""
        self._catch_up()
        if self._encoder.words:
            self._announce_events()
            self._add(ChunkKind.EVENTS, self._encoder.finish(), self._time)
        self._time = time

    def _catch_up(self) -> None:
        if unwritten := self._unwritten:
            self._unwritten = None
            unwritten()
        if self._saved != self._code.extent:
            self.file.write(ChunkKind.CODE, self._code.pack_since(self._saved))
            self._saved = self._code.extent
        if self._process_table.unsaved:
            self.file.write_json(ChunkKind.NOTES, self._process_table.unsaved)
            self._process_table.unsaved.clear()

    def add_checkpoint(self, state: bytes, time: int, instructions: int) -> None:
        if not self._compressor or not self._encoder.words:
            self.flush(time)
            return self._add_state(state, instructions)
        self._catch_up()
        self._announce_events()
        payload = self._compressor.submit(self._encoder.cut())

        def write() -> None:
            self._add(ChunkKind.EVENTS, payload.result(), self._time)
            self._time = time
            self._add_state(state, instructions)

        self._unwritten = write

    def _add_state(self, state: bytes, instructions: int) -> None:
        if self._keep_last is not None:
            self._segments.append(_HeldSegment(instructions, self._time))
            self._drop_old_segments(instructions)
        self._add(ChunkKind.CHECKPOINT, chunks.pack(state), self._time)

    def finish_events(self, time: int, instructions: int) -> None:
        self.flush(time)
        self._drop_old_segments(instructions)
        self._write_segments(self.file)
        self._segments.clear()

    def copy_to(self, output: Output) -> ChunkWriter:
        """Write all that has been flushed to another file too, which may then be added to."""
        self._output.copy_to(output)
        copy = ChunkWriter(output, is_new=False)
        self._write_segments(copy)
        return copy

    def _write_segments(self, file: ChunkWriter) -> None:
        for segment in self._segments:
            for chunk in segment.chunks:
                file.write(*chunk)

    def _add(self, kind: ChunkKind, payload: bytes, time: int) -> None:
        if self._keep_last is None:
            self.file.write(kind, payload, time)
        else:
            self._segments[-1].chunks.append((kind, payload, time))
        self.has_events |= kind == ChunkKind.EVENTS

    def _drop_old_segments(self, instructions: int) -> None:
        segments, needed = self._segments, self._keep_last or 0
        while len(segments) > 1 and instructions - segments[1].first_instruction >= needed:
            segments.popleft()
            self.dropped_until = segments[0].time
