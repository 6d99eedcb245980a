"""Traces a Linux program and its children under user-mode QEMU."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from emutrace.analysis.overview import Census, take_census
from emutrace.errors import EmutraceError
from emutrace.export.perfetto import PerfettoWriter
from emutrace.export.timeline import DEFAULT_MAX_SLICES, Exported, Timeline
from emutrace.files import Output
from emutrace.record.child import Child
from emutrace.record.drain import Drain
from emutrace.recording import Outcome, Recording
from emutrace.replay.engine import Engine, Options
from emutrace.store.chunks import Kind
from emutrace.store.code import Code
from emutrace.store.reader import RecordingReader
from emutrace.store.roster import Roster
from emutrace.store.writer import RecordingWriter
from emutrace.tracing.codebook import Codebook
from emutrace.tracing.launchers import open_launcher
from emutrace.tracing.modules import Modules
from emutrace.tracing.processes import Processes
from emutrace.tracing.recorder import Recorder
from emutrace.tracing.request import Launcher, RunRequest

NAP_MILLISECONDS = 2
BUSY_WORDS = 1 << 16  # After a round with more, the next follows at once.
TIDY_SECONDS = 0.25
ORPHAN_NOTICE_SECONDS = 1.0

Remark = Callable[[str], None]


@dataclass(frozen=True)
class RunResult:
    recording: Recording
    trace: Path | None
    exported: Exported | None


def trace(request: RunRequest, remark: Remark = lambda text: None) -> RunResult:
    """`remark` is told what the user should know while the guest runs."""
    with ExitStack() as stack:
        launcher = stack.enter_context(open_launcher(request, remark))
        file = stack.enter_context(Output(request.output_file(".emutrace")))
        trace_path = request.output_file(".pftrace") if request.export else None
        trace_file = stack.enter_context(Output(trace_path)) if trace_path else None
        run = _Run(request, launcher, stack.enter_context(Drain()), file, trace_file, remark)
        stack.callback(run.close)
        exported = run.record()
    recording = Recording(file.path)
    if trace_path and not exported:
        exported = recording.export(trace_path)
    return RunResult(recording, trace_path, exported)


class _Run:
    def __init__(
        self,
        request: RunRequest,
        launcher: Launcher,
        drain: Drain,
        file: Output,
        trace_file: Output | None,
        remark: Remark,
    ) -> None:
        self._request, self._launcher, self._drain = request, launcher, drain
        self._file, self._trace_file, self._remark = file, trace_file, remark
        self._code, self._roster = Code(), Roster()
        debug_dirs = [Path(each) for each in request.debug_dirs]
        self._modules = Modules(self._code, debug_dirs, launcher.on_host)
        self._processes = Processes(
            drain, launcher, self._roster, Codebook(self._code), self._modules
        )
        self._writer = RecordingWriter(file, self._code, self._roster, request.mem, request.last)

        # If the recording starts with the program, the live engine's results are the recording's.
        self._is_whole = request.start_at is None and request.last is None
        self._census, self._timeline = Census(self._roster), None
        options = Options()
        if trace_file and self._is_whole:
            writer = PerfettoWriter(trace_file, self._code, self._roster)
            self._timeline = Timeline(writer, DEFAULT_MAX_SLICES)
            options = self._timeline.configure(options)
        self._engine = Engine(self._code, options)
        self._recorder = Recorder(request, self._engine, self._writer, self._collect)
        self._timed_out = False

    def record(self) -> Exported | None:
        program = self._launcher.program
        command = self._launcher.first_command(self._drain.plugin_arguments(program.arch))
        self._write_head()
        with Child(command) as child:
            try:
                self._follow(child)
            except EmutraceError:
                self._let_finish(child)  # A full disk is no reason to kill the user's program.
                raise
            if not self._file.is_published and not self._timed_out:
                raise EmutraceError(
                    f"{self._launcher.qemu.path} ended before {program.spelled} ran one "
                    "instruction: see its message above, or run `emutrace doctor`"
                )
            self._file.publish()
            self._file.restore_if_deleted()
            self._finish_recording(child)
        if not self._timeline or not self._trace_file:
            return None
        exported = self._timeline.finish(self._engine)
        self._trace_file.publish()
        return exported

    def close(self) -> None:
        self._modules.close()

    def _write_head(self) -> None:
        launcher = self._launcher
        head = {
            "mode": "user",
            "arch": launcher.program.arch.name,
            "command": launcher.program.shown_argv,
            "qemu": launcher.qemu.version,
            "accesses": self._request.mem,
            "started_ns": time.monotonic_ns(),
        }
        self._writer.file.write_json(Kind.HEAD, head)

    def _collect(self, engine: Engine) -> None:
        self._census.collect(engine)
        if self._timeline:
            self._timeline.collect(engine)

    def _follow(self, child: Child) -> None:
        """Drain until every process has ended, and once more."""
        tidied = began = time.monotonic()
        notice_at: float | None = None
        while not child.was_abandoned:
            child.poll()
            is_over = child.status is not None and self._has_no_processes()
            words = self._drain_once()
            if is_over:
                return
            now = time.monotonic()
            if self._request.timeout is not None and now - began > self._request.timeout:
                self._timed_out = True
                self._processes.kill_all()
                child.kill()
            if now - tidied > TIDY_SECONDS:
                tidied = now
                self._processes.forget_the_dead()
                self._recorder.flush_if_due()
            if child.status is not None and now > (
                notice_at := notice_at or now + ORPHAN_NOTICE_SECONDS
            ):
                self._remark("the program has ended; waiting for its children (Ctrl-C leaves them)")
                notice_at = float("inf")
            if words < BUSY_WORDS:
                self._drain.sleep(NAP_MILLISECONDS)

    def _has_no_processes(self) -> bool:
        if self._recorder.has_stopped:
            return True
        # A process is not attached to the arena in the middle of an exec.
        return not self._drain.status().processes and not self._processes.is_exec_under_way()

    def _drain_once(self) -> int:
        if self._recorder.has_stopped:
            return 0
        if notes := self._drain.notes():
            self._processes.read_notes(notes)
            self._recorder.learn_code()
            self._file.publish()
        count = 0
        for words in self._drain.events(self._recorder.batch_words):
            self._recorder.add(words)
            count += len(words)
        if self._recorder.has_stopped:
            self._drain.detach()
            self._recorder.finish()  # The program may go on for days.
        return count

    def _let_finish(self, child: Child) -> None:
        self._drain.detach()
        while child.status is None:
            child.poll()
            self._drain.sleep(NAP_MILLISECONDS)

    def _finish_recording(self, child: Child) -> None:
        file = self._writer.file
        self._recorder.finish()
        self._modules.close_all_but(set())
        for table in self._modules.take_source_tables():
            file.write(Kind.SOURCES, table.pack())
        if self._is_whole:
            census, engine = self._census, self._engine
            engine.finish()
            census.collect(engine)
        else:
            census, engine = take_census(RecordingReader(self._file.path), None)
        file.write_json(Kind.STACKS, census.final_stacks(self._processes.fatal_signals))
        summary = {
            "outcome": asdict(self._outcome(child)),
            "overview": asdict(census.overview(engine)),
        }
        file.write_json(Kind.SUMMARY, summary)

    def _outcome(self, child: Child) -> Outcome:
        status, losses = self._drain.status(), list(self._processes.losses)
        if status.damages:
            losses.append("the guest overwrote the tracer's memory, so some events are missing")
        if status.untraced_threads:
            losses.append(f"{status.untraced_threads} threads past the 4,096th were not traced")
        if status.untraced_execs:
            losses.append("programs in another namespace or root, or as another user, ran untraced")
        if child.was_abandoned:
            losses.append("children that outlived the program were left running, untraced")
        if unreached := self._recorder.unreached():
            losses.append(unreached)
        assert child.status is not None
        signal = -child.status if child.status < 0 else None
        exit_status = 128 + signal if signal else child.status
        stopped_at = self._request.stop_at if self._recorder.has_stopped else None
        return Outcome(exit_status, signal, self._timed_out, tuple(losses), stopped_at)
