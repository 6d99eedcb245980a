"""Isolated trials on a Dask cluster. A worker's trials see its own files, so it joins only if a
sample trial goes there exactly as it did here."""

import ctypes
import os
import pickle
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark, say_nothing
from emutrace.hunt.isolated import IsolatedTrial, TrialRunner
from emutrace.hunt.options import HuntOptions
from emutrace.hunt.search import Trial, Workers, client_workers, cluster_client
from emutrace.hunt.survey import Survey
from emutrace.user.schedule import Plan

CLONE_FS = 0x200


class _Request(NamedTuple):
    options: HuntOptions
    folder: Path
    stdin: bytes
    usual_plan: Plan
    known: Survey
    sample: IsolatedTrial


@contextmanager
def isolated_cluster_workers(
    runner: TrialRunner, options: HuntOptions, remark: Remark
) -> Iterator[Workers]:
    assert options.scheduler
    added, plan = options.added_variables(), runner.plan(options.seeds[0])
    taken = {name: added[name] for name in options.env if name in added}
    told = replace(options, environment=taken)
    facts = (runner.isolation.stdin, runner.usual_plan, runner.known)
    sent = pickle.dumps(_Request(told, Path.cwd(), *facts, runner.run(plan)))

    def confirm(trial: Trial) -> Trial:
        return runner.try_seed(trial.seed) if trial.behaviour.has_failed else trial

    with cluster_client(options.scheduler) as client:
        if taken:
            remark(f"the scheduler and its workers are sent ${', $'.join(taken)}")
        client.run(_join, sent)
        yield replace(client_workers(client, _try_on_worker, sent), confirm=confirm)


class _WorkersRunner:
    """That of the latest hunt that this worker took part in."""

    def __init__(self) -> None:
        self._lock, self._sent, self._resources = Lock(), b"", ExitStack()

    def get(self, sent: bytes) -> TrialRunner:
        with self._lock:
            if sent != self._sent:
                self._resources.close()
                self._sent = b""
                with ThreadPoolExecutor(1) as thread:
                    self._runner = thread.submit(self._open, sent).result()
                self._sent = sent
            return self._runner

    def _open(self, sent: bytes) -> TrialRunner:
        """Only this thread changes its folder."""
        try:
            request: _Request = pickle.loads(sent)
            if ctypes.CDLL(None).unshare(CLONE_FS):
                raise EmutraceError("it refuses unshare")
            os.chdir(request.folder)
            runner = TrialRunner(request.options, self._resources, say_nothing)
            runner.isolation.stdin, runner.usual_plan = request.stdin, request.usual_plan
            runner.known, sample = request.known, request.sample
            if replace(runner.run(runner.plan(sample.seed)), seconds=sample.seconds) != sample:
                raise EmutraceError("a trial goes otherwise there, so it has other files or cores")
        except (OSError, EmutraceError) as error:
            raise EmutraceError(f"a worker can't run this host's trials ({error})") from None
        return runner


_workers_runner = _WorkersRunner()


def _join(sent: bytes) -> None:
    _workers_runner.get(sent)


def _try_on_worker(sent: bytes, _: str, seed: int) -> Trial:
    return _workers_runner.get(sent).try_seed(seed)
