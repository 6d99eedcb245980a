"""One recording in the making: from the rings, through the engine, to the two files."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import KW_ONLY, asdict, dataclass, replace
from pathlib import Path

from emutrace.analysis.memory.counters import watched_targets
from emutrace.analysis.memory.places import Places
from emutrace.analysis.overview import OverviewBuilder, build_overview
from emutrace.analysis.recorded_run import Outcome, RecordedRun
from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output
from emutrace.base.text import Remark
from emutrace.capture.block_table import BlockTable
from emutrace.capture.drain import Drain
from emutrace.capture.function_filter import FunctionFilter
from emutrace.capture.guest_table import AccessRules
from emutrace.capture.memory_log import MemoryLog
from emutrace.capture.modules import Modules
from emutrace.capture.options import TraceOptions
from emutrace.capture.recorder import FLUSH_SECONDS, Recorder, State
from emutrace.capture.run_files import RunFiles
from emutrace.capture.secrecy import Secrecy
from emutrace.engine.engine import WHOLE_RUN, Engine, Window
from emutrace.export.perfetto import PerfettoWriter
from emutrace.export.timeline import DEFAULT_MAX_SLICES, Exported, Timeline
from emutrace.export.write import export_run
from emutrace.format.chunks import ChunkKind, ChunkWriter
from emutrace.format.code import Code
from emutrace.format.events import Words
from emutrace.format.generated import CodeHistory
from emutrace.format.processes import ProcessTable
from emutrace.format.reader import RecordingReader
from emutrace.format.writer import RecordingWriter

WORDS_PER_NOTE_BYTE = 64  # Naming new code takes so much longer than storing events.
COPY_SHARE = 50  # Copying the window of --last to disk takes one part in so many of the time.


@dataclass(frozen=True)
class RunResult:
    recording: RecordedRun
    trace: Path | None
    exported: Exported | None
    _: KW_ONLY
    trace_size: int = 0  # By now, the next run may have its name.
    previous: Path | None = None  # Where the recording that had the name was kept.


class Session:
    def __init__(
        self,
        options: TraceOptions,
        resources: ExitStack,
        remark: Remark,
        heeds_requests: bool = True,
        window: Window = WHOLE_RUN,
    ) -> None:
        self.options = options
        self.files = RunFiles(options, resources, remark)
        self.file, self._trace_file = self.files.recording, self.files.export
        self.drain = resources.enter_context(Drain())
        self.code, self.process_table = Code(), ProcessTable()
        self.block_table = BlockTable(self.code)
        self.modules = Modules(self.code, [Path(each) for each in options.debug_dirs])
        self.generated: list[CodeHistory] = []
        resources.callback(self.modules.close)
        self.writer = self._open_writer()
        resources.push(self._keep_after_error)
        self._is_shown = False
        self.modules.keeps_variables = options.mem
        self.drain.access_rules = AccessRules(options.mem_range or range(2**64), stores=options.mem)
        self._function_filter = FunctionFilter(options.mem_functions, self.code, self.drain)
        self._copy_due = time.monotonic() + FLUSH_SECONDS
        self._breakdown: str | None = None
        self.expects_requests = False  # The program has asked to start or stop, or soon will.

        # If the recording starts with the program, the live engine's results are the recording's.
        self._is_whole = options.start_at is None and options.last is None and window == WHOLE_RUN
        self.engine = engine = Engine(self.code)
        engine.state.heeds_requests = heeds_requests
        self._memory = MemoryLog(engine, with_placements=options.mem)
        self._overview_builder, self._timeline = OverviewBuilder(self.process_table, engine), None
        if self._trace_file and self._is_whole:
            writer = self._perfetto = PerfettoWriter(
                self._trace_file, self.code, self.process_table
            )
            self._timeline = Timeline(engine, writer, self.process_table, DEFAULT_MAX_SLICES)
        self.recorder = Recorder(options, self.engine, self.writer, self._collect)
        self.recorder.keep_only(window)
        self.collectors: list[Callable[[], None]] = []  # Of any other observers of the engine.
        self.hide_in_events: Callable[[Words], None] = lambda _: None

    def _open_writer(self) -> RecordingWriter:
        stored = (self.file, self.code, self.process_table, self.options.mem, self.options.last)
        if not self.options.on_batch:
            return RecordingWriter(*stored)
        from emutrace.capture.live import WatchedWriter  # It is slow to import.

        return WatchedWriter(self.options.on_batch, *stored)

    def name_variables(self) -> None:
        """As --mem does. Call before the guest starts."""
        self.modules.keeps_variables = True
        self._memory.note_placements()

    def keep_out(self, secrecy: Secrecy) -> None:
        """Call before the plugin is set up."""
        self.drain.secrecy, self.process_table.hide = secrecy, secrecy.hide

    def write_head(self, command: Sequence[str], **facts: object) -> None:
        facts["command"] = list(map(self.process_table.hide, command))
        head = {**facts, "accesses": self.options.mem, "started_ns": time.monotonic_ns()}
        span = self.options.mem_range
        head["mem_functions"] = list(self.options.mem_functions)
        head["mem_range"] = None if span is None else [span.start, span.stop]
        self.writer.file.write_json(ChunkKind.HEAD, head)

    def drain_once(self, read_notes: Callable[[bytes], None]) -> int:
        """Take one round from the rings, and say how much work it had, in words of events."""
        had_stopped = self.recorder.has_stopped
        if notes := self.drain.notes():
            read_notes(notes)
            self.recorder.learn_code()
            self._function_filter.learn_code()
        count = len(notes) * WORDS_PER_NOTE_BYTE
        for words in self.drain.events(self.recorder.batch_words, self.options.mem):
            self.hide_in_events(words)
            self.recorder.add(words, self.expects_requests)
            count += len(words)
        if not self.recorder.has_stopped:
            self._breakdown = self.drain.breakdown()
            if self._breakdown:
                self.recorder.stop()
        if self.recorder.has_stopped and not had_stopped:
            self.recorder.finish()  # The guest may go on for days.
            self.files.show()
        return count

    def save_if_due(self) -> None:
        """Bound what is lost if we are killed."""
        self.recorder.flush_if_due()
        began = time.monotonic()
        if not self.writer.has_events or self._is_shown:
            return
        if not self.options.last:
            self._is_shown = True
            self.files.show()
        elif began > self._copy_due and not self.file.is_published:
            # The window is in memory. A copy with it has our file's name, until we finish.
            with suppress(EmutraceError), Output(self.file.path) as copy:
                self.writer.copy_to(copy)
                self.files.show(copy)
            self._copy_due = began + max(FLUSH_SECONDS, COPY_SHARE * (time.monotonic() - began))

    def _keep_after_error(self, kind: type[BaseException] | None, *_: object) -> None:
        """What was stored until then is worth having, but no events displace no recording."""
        has_events = self.writer.has_events and not self.options.last
        if kind and self.code.block_rows and (has_events or not self.file.path.exists()):
            with suppress(OSError, EmutraceError):
                self.files.keep()

    def save_so_far(self, path: Path) -> None:
        """Write a recording that lacks only what `write_ending` adds."""
        self.recorder.flush()
        with Output(path) as output:
            self._write_tables(self.writer.copy_to(output))
            output.publish()

    def finish(self, outcome: Outcome, fatal_signals: Mapping[int, int]) -> RunResult:
        """`fatal_signals` are by process image."""
        self.recorder.finish()
        self.files.keep()
        self._write_tables(self.writer.file)
        overview_builder = self._overview_builder
        self.engine.finish()
        overview_builder.collect()
        if not self._is_whole or self.recorder.was_paused or self.code.renamings:
            self._timeline = None
            reader = RecordingReader(self.file.path)
            reader.process_table.fault_addresses = self.process_table.fault_addresses
            overview_builder = build_overview(reader, None)
        if (
            State.PAUSED in self.recorder.state
        ):  # The stacks at a crash are worth having all the same.
            overview_builder.take_final_stacks_of(self._overview_builder)
        is_early = self._breakdown is not None
        stopped_at = self.options.stop_at if self.recorder.has_stopped and not is_early else None
        stopped_at = stopped_at or outcome.stopped_at
        watch, problems = self._check_watched()
        losses = (*outcome.losses, *self._losses(), *problems)
        outcome = replace(outcome, losses=losses, stopped_at=stopped_at, ended_early=is_early)
        outcome = replace(outcome, was_paused=outcome.was_paused or self.recorder.was_paused)
        write_ending(self.writer.file, overview_builder, outcome, fatal_signals)

        recording = RecordedRun(self.file.path)
        if not self._trace_file:
            return RunResult(recording, None, None, previous=self.files.previous)
        if self._timeline:
            self._perfetto.counters = recording.memory_counters(watch)
            exported = self._timeline.finish()
            self._trace_file.publish()
        else:
            exported = export_run(recording, self._trace_file.path, watch=watch)
        trace, previous = self._trace_file.path, self.files.previous
        size = trace.stat().st_size
        return RunResult(recording, trace, exported, trace_size=size, previous=previous)

    def _write_tables(self, file: ChunkWriter) -> None:
        for sources in self.modules.source_tables():
            file.write(ChunkKind.SOURCES, sources.pack())
        for variables in self.modules.variable_tables():
            file.write(ChunkKind.VARIABLES, variables.pack())
        if self.generated:
            file.write_json(ChunkKind.GENERATED, [vars(each) for each in self.generated])
        file.write(ChunkKind.MEMORY, self._memory.facts(self.writer.dropped_until).pack())

    def _check_watched(self) -> tuple[list[str], list[str]]:
        """Give the variables that can be drawn, and why the others cannot. The run is not lost."""
        good, problems = [], []
        for name in self.options.watch:
            try:
                watched_targets(Places(RecordingReader(self.file.path)), [name])
                good.append(name)
            except EmutraceError as error:
                problems.append(f"{name} is not drawn: {error}")
        return good, problems

    def _collect(self) -> None:
        self._memory.collect(self.writer.dropped_until)
        self._overview_builder.collect()
        if self._timeline:
            self._timeline.collect()
        for collect in self.collectors:
            collect()

    def _losses(self) -> Iterable[str]:
        if self._breakdown:
            yield f"{self._breakdown}, so the recording ends early; the rest ran untraced"
            return
        if unreached := self.recorder.unreached():
            yield unreached
        yield from self._function_filter.unmet()


def write_ending(
    file: ChunkWriter,
    overview_builder: OverviewBuilder,
    outcome: Outcome,
    fatal_signals: Mapping[int, int],
) -> None:
    file.write_json(ChunkKind.STACKS, overview_builder.final_stacks(fatal_signals))
    summary = {"outcome": asdict(outcome), "overview": asdict(overview_builder.overview())}
    file.write_json(ChunkKind.SUMMARY, summary)
