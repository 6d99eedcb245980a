"""Writes the recording of a replay. It is made from the old one's events and tables, so its times,
names and stacks are the same."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from emutrace.analysis.overview import build_overview
from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.c import MAX_BLOCK_INSTRUCTIONS, RECORD_FLAG
from emutrace.base.output import Output
from emutrace.capture.memory_log import MOST_SAMPLES
from emutrace.capture.recorder import CHUNK_WORDS
from emutrace.engine.engine import END_OF_TIME, WHOLE_RUN, DamagedInput, Engine, Window
from emutrace.format.chunks import Chunk, ChunkKind, ChunkWriter
from emutrace.format.code import Code
from emutrace.format.events import Words
from emutrace.format.inputs import InputReader
from emutrace.format.memory_facts import SAMPLE, Series, thinned
from emutrace.format.processes import ProcessTable
from emutrace.format.reader import RecordingReader
from emutrace.format.writer import RecordingWriter
from emutrace.replay.programs.execution import Execution
from emutrace.replay.programs.merge import Accesses, Part
from emutrace.replay.programs.questions import Search
from emutrace.replay.programs.sandbox import Watch
from emutrace.replay.withheld import taken

TABLES = (
    *(ChunkKind.CODE, ChunkKind.NOTES, ChunkKind.SOURCES),
    *(ChunkKind.VARIABLES, ChunkKind.GENERATED),
)
ACCESSES_PER_SAMPLE = 1 << 14


class Rewriter:
    def __init__(
        self, recording: RecordedRun, execution: Execution, window: Window, mem: bool
    ) -> None:
        self._recording, self._reader, self._execution = recording, recording.reader, execution
        self._window, self._mem, self._is_whole = window, mem, window == WHOLE_RUN
        self._start = max(window.start - MAX_BLOCK_INSTRUCTIONS, 0)
        self._traffic = _Traffic()
        self._ends_early = False

    def write(self, output: Output) -> None:
        """It takes the execution to its end. Only a copy of the whole is replayable itself."""
        old = self._reader.file
        if self._is_whole and not self._mem:
            self._execution.run_to()
            return self._copy(ChunkWriter(output), old.chunks)
        writer = RecordingWriter(output, Code(), ProcessTable(), self._mem, None)
        facts = {"accesses": self._mem, "replayable": False, "takes_turns": True}
        head: dict[str, object] = {
            **self._reader.head,
            **facts,
            "mem_functions": [],
            "mem_range": None,
        }
        writer.file.write_json(ChunkKind.HEAD, head)
        self._copy(writer.file, [each for each in old.chunks if each.kind in TABLES])
        self._write_events(writer)
        self._execution.watch(None)
        self._execution.run_to()
        writer.file.write(ChunkKind.MEMORY, self._traffic.added_to(self._reader))
        if not self._ends_early:
            self._copy(writer.file, old.of_kind(ChunkKind.STACKS))
        if self._is_whole:
            self._copy(writer.file, old.of_kind(ChunkKind.SUMMARY))
        else:
            self._write_summary(output, writer.file)

    def _copy(self, file: ChunkWriter, chunks: list[Chunk]) -> None:
        for each in chunks:
            file.copy(self._reader.file, each)

    def _write_events(self, writer: RecordingWriter) -> None:
        reader, engine = self._reader, Engine(self._reader.code)
        checkpoint, chunks = reader.seek(self._start)
        chunk, is_storing = checkpoint, not self._start
        is_cut = self._window.end < self._recording.overview.end
        cutter = _Cutter(self._execution, self._window) if is_cut else None
        try:
            for each in (engine, cutter.engine) if cutter else (engine,):
                each.learn_code()
                if checkpoint:
                    each.restore(reader.file.parts(checkpoint)[0], reader.earliest_wake(checkpoint))
            for chunk, words in self._events(chunks):
                if cutter:
                    words = cutter.cut(chunk, words)
                    self._ends_early = cutter.is_done
                if not is_storing:
                    words = self._skip(engine, words)
                if len(words):
                    if not is_storing or writer.waiting_words >= CHUNK_WORDS:
                        writer.add_checkpoint(engine.save(), engine.totals().time, 0)
                    is_storing = True
                    engine.run_phrases(writer.add_events(words))
                    writer.note_wake(engine.take_earliest_wake())
                if self._ends_early:
                    break
        except DamagedInput:
            raise reader.file.damage(chunk or reader.file.chunks[0]) from None
        writer.finish_events(engine.totals().time, 0)

    def _skip(self, engine: Engine, words: Words) -> Words:
        """Give those from just before the window on."""
        while len(words) and (left := self._start - engine.totals().time) > 0:
            words = words[engine.run(words, left // MAX_BLOCK_INSTRUCTIONS + 1) :]
        return words

    def _events(self, chunks: list[Chunk]) -> Iterator[tuple[Chunk, Words]]:
        if not self._mem:
            yield from ((chunks[index], words) for index, words in self._reader.blocks(chunks))
            return
        search = _CountingSearch(self._execution, self._start, self._traffic)
        first = len(self._execution.chunks) - len(chunks)
        watch = Watch(loads=True, hides_environment=bool(taken(self._recording.withheld)))
        for number, chunk in enumerate(chunks, first):
            yield from ((chunk, words) for words in search.events(number, watch))

    def _write_summary(self, output: Output, file: ChunkWriter) -> None:
        if not self._recording.reaches_end:
            return
        builder = build_overview(RecordingReader(Path(output.handle)), None)
        if self._ends_early:
            file.write_json(ChunkKind.STACKS, builder.final_stacks({}))
        outcome = replace(self._recording.outcome, was_paused=self._ends_early)
        summary = {"outcome": asdict(outcome), "overview": asdict(builder.overview())}
        file.write_json(ChunkKind.SUMMARY, summary)


class _Cutter:
    """Ends the events just after the last instruction of a window. It has an engine of its own,
    because events can't be taken back from the writer."""

    def __init__(self, execution: Execution, window: Window) -> None:
        self.engine, self.is_done = Engine(execution.reader.code), False
        steps = execution.chunks
        first = steps.first_with(window.end)
        self._last, self._instructions = steps.events[first], 0  # A chunk, and how much of it.
        self._goal: int | None = None
        for number in range(first, Search(execution, window).end):
            times, sizes = steps[number].rows["time"], steps[number].rows["instructions"]
            for step in np.flatnonzero((times < window.end) & (sizes > 0))[-1:]:
                within = min(int(sizes[step]), window.end - int(times[step]))
                self._last = steps.events[number]
                self._instructions = int(sizes[:step].sum()) + within

    def cut(self, chunk: Chunk, words: Words) -> Words:
        """It cuts before a block, so that the last one keeps its accesses."""
        if chunk == self._last and self._goal is None:
            self._goal = self._done() + self._instructions
        taken = 0
        while taken < len(words):
            enough = len(words)
            if self._goal is not None:
                left = max(self._goal + MAX_BLOCK_INSTRUCTIONS - self._done(), 0)
                if not left and not words[taken] & RECORD_FLAG:
                    self.is_done = True
                    break
                enough = left // MAX_BLOCK_INSTRUCTIONS + 1
            taken += self.engine.run(words[taken:], enough)
        return words[:taken]

    def _done(self) -> int:
        return self.engine.totals().instructions


class _Traffic:
    """How much each process has loaded and stored."""

    def __init__(self) -> None:
        self._totals: Counter[tuple[int, Series]] = Counter()
        self._samples = np.empty(0, SAMPLE)

    def count(self, accesses: Accesses) -> None:
        found = [self._samples]
        for image, rows in accesses.items():
            firsts = np.arange(0, len(rows), ACCESSES_PER_SAMPLE)
            for series in (Series.LOADED, Series.STORED):
                sizes = rows["size"] * (rows["is_store"] == (series == Series.STORED))
                samples = np.zeros(len(firsts), SAMPLE)
                samples["time"] = rows["time"][np.append(firsts[1:], len(rows)) - 1]
                samples["value"] = np.add.reduceat(sizes, firsts, dtype=np.int64).cumsum()
                samples["value"] += self._totals[image, series]
                samples["process_image"], samples["series"] = image, series
                self._totals[image, series] = int(samples["value"][-1])
                found.append(samples)
        self._samples = np.concatenate(found)
        if len(self._samples) > 2 * MOST_SAMPLES:
            self._samples = thinned(self._samples, MOST_SAMPLES)

    def added_to(self, reader: RecordingReader) -> bytes:
        facts = reader.memory_facts
        mapped = facts.samples[facts.samples["series"] == Series.MAPPED]
        samples = thinned(np.concatenate([mapped, self._samples]), MOST_SAMPLES)
        return replace(facts, samples=samples).pack()


class _CountingSearch(Search):
    """It skips nothing, since all output is to be shown and checked."""

    def __init__(self, execution: Execution, start: int, traffic: _Traffic) -> None:
        super().__init__(execution, Window(start, END_OF_TIME))
        self._traffic, self._has_begun = traffic, False
        self._inputs = InputReader(execution.reader.file)  # Without the secrets.

    def accesses_of(self, part: Part, watch: Watch) -> Accesses | None:
        self._has_begun |= part.times.stop >= self.window.start
        if not self._has_begun:
            return None
        self.execution.run_to(part.start)
        self._traffic.count(accesses := self.run(part, watch))
        return accesses
