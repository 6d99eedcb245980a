"""One recording in the making: from the rings, through the engine, to the two files."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from emutrace.analysis.overview import Census, take_census
from emutrace.export.perfetto import PerfettoWriter
from emutrace.export.timeline import DEFAULT_MAX_SLICES, Exported, Timeline
from emutrace.files import Output
from emutrace.record.drain import Drain
from emutrace.recording import Outcome, Recording
from emutrace.replay.engine import Engine, Options
from emutrace.store.chunks import ChunkWriter, Kind
from emutrace.store.code import Code
from emutrace.store.reader import RecordingReader
from emutrace.store.roster import Roster
from emutrace.store.sources import SourceTable
from emutrace.store.writer import RecordingWriter
from emutrace.tracing.codebook import Codebook
from emutrace.tracing.live import WatchedWriter
from emutrace.tracing.modules import Modules
from emutrace.tracing.recorder import Recorder
from emutrace.tracing.request import TraceOptions

NAP_MILLISECONDS = 2
BUSY_WORDS = 1 << 16  # After a round with more, the next follows at once.

Remark = Callable[[str], None]  # Told what the user should know while the guest runs.


@dataclass(frozen=True)
class RunResult:
    recording: Recording
    trace: Path | None
    exported: Exported | None


class Session:
    def __init__(
        self, options: TraceOptions, resources: ExitStack, on_host: Callable[[str], Path] = Path
    ) -> None:
        """`on_host` gives our way to a file that the guest's QEMU names."""
        self._options = options
        self.file = resources.enter_context(Output(options.output_file(".emutrace")))
        self._trace_file = None
        if options.export:
            self._trace_file = resources.enter_context(Output(options.output_file(".pftrace")))
        self.drain = resources.enter_context(Drain())
        self.code, self.roster = Code(), Roster()
        self.codebook = Codebook(self.code)
        self.modules = Modules(self.code, [Path(each) for each in options.debug_dirs], on_host)
        resources.callback(self.modules.close)
        stored = (self.file, self.code, self.roster, options.mem, options.last)
        watcher = options.on_batch
        self.writer = WatchedWriter(watcher, *stored) if watcher else RecordingWriter(*stored)

        # If the recording starts with the program, the live engine's results are the recording's.
        self._is_whole = options.start_at is None and options.last is None
        self._census, self._timeline = Census(self.roster), None
        outputs = Options(heeds_requests=True)
        if self._trace_file and self._is_whole:
            writer = PerfettoWriter(self._trace_file, self.code, self.roster)
            self._timeline = Timeline(writer, self.roster, DEFAULT_MAX_SLICES)
            outputs = self._timeline.configure(outputs)
        self._engine = Engine(self.code, outputs)
        self.recorder = Recorder(options, self._engine, self.writer, self._collect)

    def write_head(self, **facts: object) -> None:
        head = {**facts, "accesses": self._options.mem, "started_ns": time.monotonic_ns()}
        self.writer.file.write_json(Kind.HEAD, head)

    def drain_once(self, read_notes: Callable[[bytes], None]) -> int:
        """Take one round from the rings, and say how many words of events it had."""
        had_stopped = self.recorder.has_stopped
        if notes := self.drain.notes():
            read_notes(notes)
            self.recorder.learn_code()
            if self.code.block_table:
                self.file.publish()
        count = 0
        for words in self.drain.events(self.recorder.batch_words):
            self.recorder.add(words)
            count += len(words)
        if self.recorder.has_stopped and not had_stopped:
            self.recorder.finish()  # The guest may go on for days.
        return count

    def save_so_far(self, path: Path) -> None:
        """Write a recording that lacks only what `write_ending` adds."""
        self.recorder.flush()
        with Output(path) as output:
            _write_sources(self.writer.copy_to(output), self.modules.source_tables())
            output.publish()

    def finish(self, outcome: Outcome, fatal_signals: Mapping[int, int]) -> RunResult:
        """`fatal_signals` are by scope."""
        self.file.publish()
        self.file.restore_if_deleted()
        self.recorder.finish()
        _write_sources(self.writer.file, self.modules.source_tables())
        census, engine = self._census, self._engine
        engine.finish()
        census.collect(engine)
        if not self._is_whole or self.recorder.was_paused:
            self._timeline = None
            census, engine = take_census(RecordingReader(self.file.path), None)
        if self.recorder.is_paused:  # The stacks at a crash are worth having all the same.
            census.take_last_moments_of(self._census)
        stopped_at = self._options.stop_at if self.recorder.has_stopped else None
        outcome = replace(outcome, losses=(*outcome.losses, *self._losses()), stopped_at=stopped_at)
        write_ending(self.writer.file, census, engine, outcome, fatal_signals)

        recording = Recording(self.file.path)
        if not self._trace_file:
            return RunResult(recording, None, None)
        if self._timeline:
            exported = self._timeline.finish(self._engine)
            self._trace_file.publish()
        else:
            exported = recording.export(self._trace_file.path)
        return RunResult(recording, self._trace_file.path, exported)

    def _collect(self, engine: Engine) -> None:
        self._census.collect(engine)
        if self._timeline:
            self._timeline.collect(engine)

    def _losses(self) -> Iterable[str]:
        status = self.drain.status()
        if status.damages:
            yield "the guest overwrote the tracer's memory, so some events are missing"
        if status.untraced_threads:
            yield f"{status.untraced_threads} threads past the 4,096th were not traced"
        if status.untraced_execs:
            yield "programs in another namespace or root, or as another user, ran untraced"
        if unreached := self.recorder.unreached():
            yield unreached


def write_ending(
    file: ChunkWriter,
    census: Census,
    engine: Engine,
    outcome: Outcome,
    fatal_signals: Mapping[int, int],
) -> None:
    file.write_json(Kind.STACKS, census.final_stacks(fatal_signals))
    summary = {"outcome": asdict(outcome), "overview": asdict(census.overview(engine))}
    file.write_json(Kind.SUMMARY, summary)


def _write_sources(file: ChunkWriter, tables: Iterable[SourceTable]) -> None:
    for table in tables:
        file.write(Kind.SOURCES, table.pack())
