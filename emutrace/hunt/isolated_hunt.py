"""A hunt whose trials are isolated runs of the program, with the order of threads chosen."""

import shutil
import time
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from os import fspath

from emutrace.base.output import Output
from emutrace.base.text import Remark
from emutrace.capture.output_names import set_aside
from emutrace.hunt.explain.explanation import explain
from emutrace.hunt.explain.marks import mark
from emutrace.hunt.explain.shrinking import Shrunk, shrink, symptom
from emutrace.hunt.found import Hunt
from emutrace.hunt.inventory import inventory_of_trial
from emutrace.hunt.isolated import IsolatedTrial, TrialRunner
from emutrace.hunt.isolated_cluster import isolated_cluster_workers
from emutrace.hunt.options import HuntOptions
from emutrace.hunt.search import Workers, thread_workers
from emutrace.user.schedule import Plan
from emutrace.vm.stdin import FIRST_BYTES, GRACE_SECONDS, NO_INPUT_READ, Input
from emutrace.vm.trace import VmResult


class IsolatedHunt:
    def __init__(
        self, options: HuntOptions, stdin: Input, resources: ExitStack, remark: Remark
    ) -> None:
        """It has run a trial when it returns, so the host is known to allow them."""
        self._options, self._remark = options, remark
        self._runner = runner = TrialRunner(options, resources, remark)
        doubts = self._settle_input(stdin)
        runner.survey()
        self.begun = Hunt(runner.command, doubts=doubts)

    def workers(self) -> AbstractContextManager[Workers]:
        if self._options.scheduler:
            return isolated_cluster_workers(self._runner, self._options, self._remark)
        return thread_workers(self._runner.try_seed, self._options.job_count)

    def keep(self, found: Hunt, bundle: Output) -> Hunt:
        """The bundle is the failure's recording, under a name that no later run takes."""
        runner, first = self._runner, found.failures[0]
        passed = next((each for each in found.trials if not each.behaviour.has_failed), None)
        shrunk = shrink(runner, runner.plan(first.seed), first.behaviour)
        failing, trial = self._record(shrunk.plan, "")
        if shrunk.plan.fixed is not None and symptom(trial.behaviour) != symptom(first.behaviour):
            doubt = "the schedule was not shrunk, since a shorter one did not repeat when traced"
            shrunk = Shrunk(runner.plan(first.seed), doubt)
            failing, trial = self._record(shrunk.plan, "")
        is_shrunk = shrunk.plan.fixed is not None  # Its output may differ from the seed's.
        found = replace(found, failing=failing) if is_shrunk else found.with_failing(failing)
        if failing.behaviour.has_failed:
            with failing.recording.path.open("rb") as recording:
                shutil.copyfileobj(recording, bundle)
            set_aside(bundle.path)
            bundle.publish()
            bundled = inventory_of_trial(failing.recording, trial.opened, runner.isolation)
            given = self._options.added_variables()
            kept = tuple(name for name in given if name not in bundled.variables_left_out)
            found = replace(found, bundle=bundle.path, bundled=replace(bundled, variables=kept))
            found = replace(found, cause=explain(runner, shrunk, failing.recording, trial, passed))
        if found.cause and failing.trace:
            mark(failing.trace, found.cause)
        if passed:
            passing, _ = self._record(runner.plan(passed.seed), ".passing")
            found = replace(found, passing=passing, passing_seed=passed.seed)
        return found

    def _record(self, plan: Plan, suffix: str) -> tuple[VmResult, IsolatedTrial]:
        name = fspath(self._options.output_file(suffix))
        result, trial = self._runner.record(plan, name, self._options.export)
        return VmResult(**vars(result), behaviour=trial.behaviour), trial

    def _settle_input(self, stdin: Input) -> tuple[str, ...]:
        """A pipe may be meant for a later command, so it is read only if a trial reads. Give any
        doubt."""
        runner, seed = self._runner, self._options.seeds[0]
        if stdin.is_open:
            runner.isolation.stdin = b"\n"
            if not runner.run(runner.plan(seed)).has_read_stdin:
                runner.isolation.stdin = b""
                if stdin.has_news():
                    self._remark(NO_INPUT_READ.format(seed))
                return ()
            patience = self._options.timeout or 0
            deadline = time.monotonic() + patience
            if stdin.has_news(patience):
                stdin.gather(patience)
            while (
                _is_short(stdin) and time.monotonic() < deadline and stdin.has_news(GRACE_SECONDS)
            ):
                stdin.gather(deadline - time.monotonic())
        runner.isolation.stdin = stdin.content or b""
        runner.isolation.is_stdin_private = stdin.is_private
        return (stdin.unfinished,) if stdin.is_open else ()


def _is_short(stdin: Input) -> bool:
    return len(stdin.content or b"") < FIRST_BYTES
