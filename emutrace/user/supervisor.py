"""Follows a program's processes until the last has ended."""

import time
from typing import TYPE_CHECKING

from emutrace.base.text import Remark
from emutrace.capture.child import Child
from emutrace.capture.session import Session
from emutrace.capture.supervisor import BUSY_WORDS, Supervisor
from emutrace.user.execs import Execs
from emutrace.user.processes import Processes

if TYPE_CHECKING:
    from emutrace.user.isolation.runs import IsolatedRun

TIDY_SECONDS = 0.25
ORPHAN_NOTICE_SECONDS = 1.0
EXEC_SECONDS = 5.0  # An untraced exec that takes longer was killed on its way.


class ProgramSupervisor(Supervisor):
    def __init__(
        self,
        child: "Child | IsolatedRun",
        processes: Processes,
        execs: Execs,
        session: Session,
        remark: Remark,
    ) -> None:
        super().__init__(session.drain, session.options.timeout)
        self._child, self._processes, self._execs = child, processes, execs
        self._session, self._recorder, self._remark = session, session.recorder, remark
        self._last_seen = self._tidied = time.monotonic()
        self._notice_at: float | None = None

    def pump(self) -> int:
        words = 0 if self._recorder.has_stopped else self._session.drain_once(self._read_notes)
        self._execs.take_turns()
        if self._recorder.has_stopped:
            self._execs.stand_by()
            self._drain.detach()  # Each time, as a wild guest may undo it.
        return words

    def let_run(self) -> int:
        self._recorder.stop()
        return self.pump()

    def has_gone(self) -> bool:
        self._child.poll()
        has_ended = self._child.status is not None
        if not isinstance(self._child, Child):
            return has_ended
        return self._child.was_abandoned or (has_ended and self._has_no_processes())

    def tend(self, words: int, is_late: bool) -> None:
        now, has_ended = time.monotonic(), self._child.status is not None
        if is_late:
            self.timed_out = True
            self._processes.kill_all(None if has_ended else self._child.pid)
        if isinstance(self._child, Child):  # The pids of an isolated run are not the host's.
            self._processes.look_for_outsiders()
        if now - self._tidied > TIDY_SECONDS and not self._recorder.has_stopped:
            self._tidied = now
            self._processes.forget_the_dead()
            self._session.save_if_due()
            if words < BUSY_WORDS:
                self._execs.stand_by()  # We may be killed.
        if has_ended and self._notice_at is None:
            self._notice_at = now + ORPHAN_NOTICE_SECONDS
        elif self._notice_at and now > self._notice_at:
            self._remark("the program has ended; waiting for its children (Ctrl-C leaves them)")
            self._notice_at = float("inf")

    def _has_no_processes(self) -> bool:
        """A process is not attached to the arena in the middle of an exec."""
        before, after = self._drain.status(), self._drain.status()  # One may arrive in between.
        if before.processes or after.processes:
            self._last_seen = time.monotonic()
            return False
        if before.untraced_execs and time.monotonic() - self._last_seen < EXEC_SECONDS:
            return False
        return self.timed_out or not self._execs.running()

    def _read_notes(self, notes: bytes) -> None:
        self._processes.read_notes(notes)
        self._session.expects_requests = self._processes.has_requests
