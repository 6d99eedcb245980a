"""Traces a Linux program and its children under user-mode QEMU."""

import time
from contextlib import ExitStack
from pathlib import Path

from emutrace import symbols
from emutrace.analysis.recorded_run import Outcome
from emutrace.analysis.stacks import CRASH_SIGNALS
from emutrace.base.errors import EmutraceError
from emutrace.capture.child import Child, give_up, inherited_pipes
from emutrace.capture.request import RunRequest
from emutrace.capture.secrecy import Secrecy
from emutrace.capture.session import BUSY_WORDS, NAP_MILLISECONDS, Remark, RunResult, Session
from emutrace.user.execs import Execs
from emutrace.user.launcher import Launcher
from emutrace.user.launchers import open_launcher
from emutrace.user.naming.process_code import CodeOrigins
from emutrace.user.processes import Processes

TIDY_SECONDS = 0.25
ORPHAN_NOTICE_SECONDS = 1.0
EXEC_SECONDS = 5.0  # An untraced exec that takes longer was killed on its way.


def trace(request: RunRequest, remark: Remark = lambda text: None) -> RunResult:
    with ExitStack() as resources:
        launcher = resources.enter_context(open_launcher(request, remark))
        session = Session(request, resources, remark)
        origins = CodeOrigins(session.drain, session.block_table, session.modules, launcher.on_host)
        resources.callback(origins.close)
        execs = Execs(session.drain, launcher, resources, remark)
        return _Run(request, launcher, session, origins, execs, remark).record()


class _Run:
    def __init__(
        self,
        request: RunRequest,
        launcher: Launcher,
        session: Session,
        origins: CodeOrigins,
        execs: Execs,
        remark: Remark,
    ) -> None:
        self._request, self._launcher, self._remark = request, launcher, remark
        self._session, self._drain, self._recorder = session, session.drain, session.recorder
        self._origins, self._execs = origins, execs
        self._processes = Processes(session.drain, execs, session.process_table, self._origins)
        self._timed_out = False
        if request.paused:
            self._recorder.pause()

    def record(self) -> RunResult:
        program, qemu = self._launcher.program, self._launcher.qemu
        folders = (Path("/proc/self/cwd"), self._request.output_file(".emutrace").parent)
        self._session.keep_out(Secrecy(self._request.added_variables(), folders))
        self._drain.access_rules = self._drain.access_rules._replace(
            user_cpu=self._launcher.chosen_cpu
        )
        command = self._execs.first_command()
        self._session.write_head(
            mode="user",
            arch=program.arch.name,
            command=program.shown_argv,
            qemu=qemu.version,
            cpu=self._launcher.cpu_for(program.arch) or self._launcher.chosen_cpu,
        )
        self._began = self._last_seen = time.monotonic()
        pipes = inherited_pipes() if self._request.gives_up_pipes else []
        with Child(command, self._request.ignored_signals) as child:
            give_up(pipes)
            symbols.load_readers()  # We would only be waiting.
            try:
                self._follow(child)
            except EmutraceError:
                self._recorder.has_stopped = True
                self._follow(child)  # A full disk is no reason to kill the user's program.
                raise
            is_explained = self._timed_out or self._recorder.has_stopped
            if not self._session.code.block_rows and not is_explained:
                child.raise_if_interrupted()
                raise EmutraceError(
                    f"{qemu.path} ended before {program.spelled} ran one "
                    "instruction: see its message above, or run `emutrace doctor`"
                )
        self._session.generated = self._origins.name_generated_code(self._session.process_table)
        return self._session.finish(self._outcome(child), self._processes.fatal_signals)

    def _follow(self, child: Child) -> None:
        """Drain until every process has ended, and once more."""
        tidied = time.monotonic()
        notice_at: float | None = None
        while not child.was_abandoned:
            child.poll()
            is_over = child.status is not None and self._has_no_processes()
            words = self._drain_once()
            if is_over:
                return
            now = time.monotonic()
            if self._request.timeout is not None and now - self._began > self._request.timeout:
                self._timed_out = True
                self._processes.kill_all(child.pid if child.status is None else None)
            if now - tidied > TIDY_SECONDS and not self._recorder.has_stopped:
                tidied = now
                self._processes.forget_the_dead()
                self._session.save_if_due()
                if words < BUSY_WORDS:
                    self._execs.stand_by()  # We may be killed.
            if child.status is not None and now > (
                notice_at := notice_at or now + ORPHAN_NOTICE_SECONDS
            ):
                self._remark("the program has ended; waiting for its children (Ctrl-C leaves them)")
                notice_at = float("inf")
            if words < BUSY_WORDS:
                self._drain.sleep(NAP_MILLISECONDS)

    def _has_no_processes(self) -> bool:
        """A process is not attached to the arena in the middle of an exec."""
        before, after = self._drain.status(), self._drain.status()  # One may arrive in between.
        if before.processes or after.processes:
            self._last_seen = time.monotonic()
            return False
        if before.untraced_execs and time.monotonic() - self._last_seen < EXEC_SECONDS:
            return False
        return self._timed_out or not self._execs.running()

    def _drain_once(self) -> int:
        count = 0 if self._recorder.has_stopped else self._session.drain_once(self._read_notes)
        self._execs.take_turns()
        if self._recorder.has_stopped:
            self._execs.stand_by()
            self._drain.detach()  # Each time, as a wild guest may undo it.
        return count

    def _read_notes(self, notes: bytes) -> None:
        self._processes.read_notes(notes)
        self._recorder.expects_requests = self._processes.has_requests

    def _outcome(self, child: Child) -> Outcome:
        was_ended = self._timed_out or child.ending[1] not in (None, *CRASH_SIGNALS)
        has_heard_all = not (was_ended or child.was_abandoned or self._recorder.has_stopped)
        losses = list(self._execs.untraced(has_heard_all))
        if child.was_abandoned:
            losses.append("children that outlived the program were left running, untraced")
        shortfalls = self._processes.shortfalls
        return Outcome(
            *child.ending,
            self._timed_out,
            (*losses, *self._origins.files.losses()),
            untraced=tuple(losses),
            refused_by_qemu=tuple(shortfalls.refused),
            qemu_faults=tuple(shortfalls.faults),
        )
