"""Starts isolated runs of one program. Their other half is plugins/user/schedule/init.c."""

import fcntl
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import c_int
from pathlib import Path
from threading import Event, Lock

from emutrace.base import c
from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark, shown_words
from emutrace.capture.child import c_strings
from emutrace.capture.command import Command
from emutrace.capture.drain import Drain
from emutrace.user.isolation.layout import Step
from emutrace.user.launcher import Launcher
from emutrace.user.schedule import Plan

MOST_STEPS, SEEDS_PER_START = 4000, 128
WATCH_SECONDS = 0.1
SEALS = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SHRINK


def start_of(seed: int) -> int:
    """A program gets random bytes at its start, so only seeds that share those share an init."""
    return seed // SEEDS_PER_START


class NoIsolation(EmutraceError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"this host can't isolate a trial ({reason})")


class Isolation:
    def __init__(self, launcher: Launcher, resources: ExitStack, remark: Remark) -> None:
        self.launcher, self._remark, self._lock = launcher, remark, Lock()
        self._spaces, self._folder, self._steps = launcher.isolated_layout(resources)
        if len(self._steps) > MOST_STEPS:
            raise NoIsolation("a folder with a mount in it has too many entries")
        self.stdin, self.is_stdin_private = bytes(0), False

    @contextmanager
    def new_run(self) -> Iterator["IsolatedRun"]:
        with ExitStack() as resources:
            yield IsolatedRun(self, resources)

    def start(self, run: "c.IsolatedRun", drain: Drain, command: Command) -> None:
        """What of the host's can't be given an overlay is left out, unless the run starts there."""
        while True:
            steps, run.error = self._steps, 0
            c.isolated_start(
                run,
                drain.handle,
                c_strings(command.argv),
                c_strings(command.environment),
                c_strings([word for step in steps for word in step]),
                (c_int * len(self._spaces))(*self._spaces),
                len(self._spaces),
                os.fsencode(self._folder),
            )
            if not run.error:
                return
            if run.step < 0:
                raise NoIsolation(os.strerror(run.error))
            self._do_without(steps[run.step], os.strerror(run.error))

    def _do_without(self, step: Step, error: str) -> None:
        (shown,) = shown_words([step.place.removeprefix("root")])
        needed = (self._folder, self.launcher.program.path, "/usr")
        if not step.copies_host or any(Path(each).is_relative_to(step.source) for each in needed):
            raise NoIsolation(f"{step.verb} on {shown}: {error}")
        with self._lock:
            if step in self._steps and os.access(step.source, os.R_OK):
                self._remark(f"the trials don't see what is in {shown}: {error}")
            self._steps = [each for each in self._steps if each != step]


class IsolatedRun:
    """It stands in for a `Child`. Its process is the run's init, with which all others end."""

    was_abandoned = False

    def __init__(self, isolation: Isolation, resources: ExitStack) -> None:
        self._isolation, self._resources, self._run = isolation, resources, c.IsolatedRun()
        self.launcher = isolation.launcher
        self.status: int | None = None
        self._stdin = self._hold(self._open_stdin())
        readers, self.outputs = zip(*(map(self._hold, os.pipe()) for _ in range(2)), strict=True)
        self._control, self._inits_end = map(resources.enter_context, socket.socketpair())
        self._run.files[:] = [self._stdin, *self.outputs, *readers, self._inits_end.fileno()]

    def start(self, drain: Drain, command: Command, is_recorded: bool) -> None:
        """Unless it is recorded, the drain only lends its tables and its plan."""
        run, words = self._run, list(command.argv)
        words[words.index("-seed") + 1] = str(start_of(drain.schedule.plan.seed))
        command = command._replace(argv=tuple(words))
        run.is_recorded = is_recorded
        self._resources.callback(c.isolated_close, run)
        self._isolation.start(run, drain, command)
        self.pid, self.schedule = run.pid, c.Schedule.from_address(run.schedule)
        self._resources.callback(self._end)
        self._inits_end.close()
        if is_recorded:
            self._resources.enter_context(self.launcher.within(Path(f"/proc/self/fd/{run.root}")))

    def wait(self, given_up: Event | None) -> None:
        """For one that is not recorded. If `status` is still None, init awaits another plan."""
        self._control.settimeout(WATCH_SECONDS)
        while not (given_up and given_up.is_set()):
            with suppress(TimeoutError):
                if not self._control.recv(1):
                    self.poll(0)
                return
        raise KeyboardInterrupt

    def start_again(self, plan: Plan) -> None:
        plan.put_in(self.schedule)
        self._control.send(b"1")

    @property
    def ending(self) -> tuple[int, int | None]:
        """The program's exit status as a shell gives it, and the signal that killed it."""
        schedule = self.schedule
        status = os.waitstatus_to_exitcode(schedule.status) if schedule.has_status else self.status
        assert status is not None
        return (128 - status, -status) if status < 0 else (status, None)

    @property
    def has_read_stdin(self) -> bool:
        return os.lseek(self._stdin, 0, os.SEEK_CUR) > 0

    def poll(self, flags: int = os.WNOHANG) -> None:
        if self.status is None:
            try:
                pid, status = os.waitpid(self.pid, flags)
            except ChildProcessError:  # Our caller ignores SIGCHLD.
                pid, status = self.pid, signal.SIGKILL
            self.status = os.waitstatus_to_exitcode(status) if pid else None

    def kill(self) -> None:
        if self.status is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def raise_if_interrupted(self) -> None:
        """It is out of the terminal's reach, so an interruption comes to us alone."""

    def _end(self) -> None:
        self.kill()
        self.poll(0)

    def _hold(self, descriptor: int) -> int:
        self._resources.callback(os.close, descriptor)
        return descriptor

    def _open_stdin(self) -> int:
        with os.fdopen(os.memfd_create("stdin", os.MFD_ALLOW_SEALING), "wb") as file:
            file.write(self._isolation.stdin)
            file.flush()
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, SEALS)
            os.fchmod(file.fileno(), 0o400 if self._isolation.is_stdin_private else 0o444)
            return os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
