"""Trials of a program under user-mode QEMU: isolated, and with a plan for the order of threads."""

import os
import pwd
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from threading import Event, Lock, Thread, current_thread
from typing import NamedTuple

from emutrace.analysis.recorded_run import Outcome
from emutrace.base import c
from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark
from emutrace.capture.drain import Drain
from emutrace.capture.secrecy import Secrecy
from emutrace.capture.session import RunResult
from emutrace.hunt import survey
from emutrace.hunt.options import DEFAULT_TIMEOUT, HuntOptions
from emutrace.hunt.search import KEPT_CHARACTERS, Trial
from emutrace.user.execs import Execs
from emutrace.user.isolation.runs import IsolatedRun, Isolation, NoIsolation, start_of
from emutrace.user.launchers import open_launcher
from emutrace.user.namespace.handle import NamespaceRefused
from emutrace.user.options import Launch, RunOptions
from emutrace.user.run import trace
from emutrace.user.schedule import Plan, Switch, coming_midnight, switches_made
from emutrace.vm.run import Behaviour

SEARCH_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


@dataclass(frozen=True)
class IsolatedTrial(Trial):
    switches: list[Switch] | None = None  # None if there were too many to keep.
    nanoseconds: int = 0  # Of virtual time.
    has_read_stdin: bool = False
    opened: tuple[str, ...] = ()  # If it was recorded: the files that it opened to read.


class _Waiting(NamedTuple):
    key: object  # All that the start of a run depends on.
    run: IsolatedRun
    resources: ExitStack


class TrialRunner:
    """Any number of threads may call `run` at once. `record` wants the runner to itself."""

    def __init__(self, options: HuntOptions, resources: ExitStack, remark: Remark) -> None:
        added = options.added_variables()
        taken = {name: added[name] for name in options.env if name in added}
        given = {"PATH": SEARCH_PATH, "HOME": _home(), **taken}
        self._options = RunOptions.of(options, environment=given, timeout=None)
        self._remark, self._secrecy = remark, Secrecy(added)
        launch = Launch(seed=0, is_isolated=True)
        try:
            self._launcher = resources.enter_context(open_launcher(self._options, launch, remark))
            self.isolation = Isolation(self._launcher, resources, remark)
        except NamespaceRefused as error:
            raise NoIsolation(error.reason) from None
        self.usual_plan = Plan(0, coming_midnight(), options.timeout or DEFAULT_TIMEOUT, True)
        self.known = survey.Survey()
        self._drain, self._lock = resources.enter_context(Drain()), Lock()
        self._execs = Execs(self._drain, self._launcher, resources, remark)
        self.qemu_command = self._execs.first_command()
        self._execs.stand_by()
        self._waiting: dict[Thread, _Waiting] = {}
        resources.callback(self._end_waiting, lambda _: True)

    @property
    def command(self) -> tuple[str, ...]:
        return tuple(map(self._secrecy.hide, self._launcher.program.shown_argv))

    def plan(self, seed: int) -> Plan:
        return self.known.guide(self.usual_plan._replace(seed=seed))

    def survey(self) -> None:
        """Learn from seeds of its own, so that a seed's plan is the same in every hunt."""
        for seed in survey.SEEDS:
            plan = self.usual_plan._replace(seed=seed, is_survey=True, learned=self.known.learned)
            with self._ended_run(plan, None) as run:
                self._behaviour(run)
                self.known = self.known.adding(run.schedule.survey)
                if self.known.is_enough or run.schedule.started < 2:
                    break

    def run(self, plan: Plan, given_up: Event | None = None) -> IsolatedTrial:
        """Record nothing."""
        began = time.monotonic()
        with self._ended_run(plan, given_up) as run:
            return self._trial(plan, run, began)

    def try_seed(self, seed: int, given_up: Event | None = None) -> Trial:
        """Keep little, since there may be millions."""
        began = time.monotonic()
        with self._ended_run(self.plan(seed), given_up) as run:
            seen = self._behaviour(run)
        seen = seen if seen.has_failed else replace(seen, stdout="", stderr="")
        return Trial(seed, seen, time.monotonic() - began)

    @contextmanager
    def _ended_run(self, plan: Plan, given_up: Event | None) -> Iterator[IsolatedRun]:
        """A run ends with the thread that started it, so each keeps its own for its next plan."""
        key = (start_of(plan.seed), plan.is_survey, plan.time_limit, self.isolation.stdin)
        waiting = self._waiting.pop(current_thread(), None)
        with waiting.resources if waiting else ExitStack() as resources:
            if waiting and waiting.key == key:
                (run := waiting.run).start_again(plan)
            else:
                resources.close()
                run = resources.enter_context(self.isolation.new_run())
                with self._lock:
                    self._end_waiting(lambda thread: not thread.is_alive())
                    plan.put_in(self._drain.schedule)
                    run.start(self._drain, self.qemu_command, is_recorded=False)
            run.wait(given_up)
            yield run
            if run.status is None:
                self._waiting[current_thread()] = _Waiting(key, run, resources.pop_all())

    def _end_waiting(self, is_meant: Callable[[Thread], bool]) -> None:
        for thread in filter(is_meant, list(self._waiting)):
            self._waiting.pop(thread).resources.close()

    def record(
        self, plan: Plan, output: str, export: bool = False
    ) -> tuple[RunResult, IsolatedTrial]:
        """Make a replayable recording of the same trial. `output` is its NAME."""
        began, options = time.monotonic(), replace(self._options, output=output, export=export)
        launch = Launch(plan=plan, keeps_inputs=True, heeds_requests=False)
        with self.isolation.new_run() as run:
            result = trace(options, self._remark, launch._replace(run=run))
            return result, self._trial(plan, run, began)

    def _trial(self, plan: Plan, run: IsolatedRun, began: float) -> IsolatedTrial:
        schedule = run.schedule
        opened = bytes(memoryview(schedule.opened)[: schedule.opened_bytes]).split(b"\0")[:-1]
        return IsolatedTrial(
            *(plan.seed, self._behaviour(run), time.monotonic() - began, switches_made(schedule)),
            *(schedule.now, run.has_read_stdin, tuple(map(os.fsdecode, dict.fromkeys(opened)))),
        )

    def _behaviour(self, run: IsolatedRun) -> Behaviour:
        schedule = run.schedule
        stdout, stderr = (self._text(each) for each in schedule.outputs)
        if not schedule.started:
            raise EmutraceError(
                f"{self._launcher.qemu.path} ended before the program ran one instruction "
                f"({' '.join(stderr.split()) or 'it said nothing'}): run `emutrace doctor`"
            )
        outcome = Outcome(
            *run.ending,
            schedule.verdict == c.ScheduleVerdict.TIMED_OUT,
            deadlocked=schedule.verdict == c.ScheduleVerdict.DEADLOCKED,
        )
        digest = "".join(f"{each.size:x}:{each.hash:x}:" for each in schedule.outputs)
        return Behaviour(outcome, digest, stdout, stderr, "")

    def _text(self, kept: "c.KeptOutput") -> str:
        ring, end = memoryview(kept.last), kept.size % c.KEPT_OUTPUT_BYTES
        older = bytes(ring[end:]) if kept.size > end else b""
        text = (older + bytes(ring[:end])).decode(errors="replace")
        return self._secrecy.hide(text)[-KEPT_CHARACTERS:]


def _home() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.geteuid()).pw_dir
    return "/"
