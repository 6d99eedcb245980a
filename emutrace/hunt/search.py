"""Runs seeds untraced, several at a time: on this machine, or on a Dask cluster."""

import io
import logging
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from threading import Event, Lock
from typing import Any

from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark, say_nothing
from emutrace.hunt.cluster_guest import cluster_guest
from emutrace.replay.bundle import write_bundle
from emutrace.replay.unbundling import open_bundle
from emutrace.vm.guest import Guest
from emutrace.vm.run import Behaviour, run_untraced
from emutrace.vm.variables import secrecy_of

CONNECT_SECONDS = 30
KEPT_CHARACTERS = 4096


@dataclass(frozen=True)
class Trial:
    seed: int
    behaviour: Behaviour
    seconds: float


@dataclass(frozen=True)
class Workers:
    submit: Callable[[int], Future[Trial]]
    count: Callable[[], int]
    confirm: Callable[[Trial], Trial] = lambda trial: trial


def try_seed(guest: Guest, seed: int, timeout: float, remark: Remark, given_up: Event) -> Trial:
    began = time.monotonic()
    seen = run_untraced(guest.with_seed(seed, timeout), timeout, remark, given_up)
    stdout, stderr, console = (  # There may be millions of trials.
        secrecy_of(guest.variables).hide(each)[-KEPT_CHARACTERS:] if seen.has_failed else ""
        for each in (seen.stdout, seen.stderr, seen.console)
    )
    seen = replace(seen, stdout=stdout, stderr=stderr, console=console)
    return Trial(seed, seen, time.monotonic() - began)


def trials(workers: Workers, seeds: Iterable[int]) -> Iterator[Trial]:
    """Give them in the order of their seeds, so that a hunt always finds the same one."""
    remaining, started = iter(seeds), list[Future[Trial]]()
    while True:
        running = [each for each in started if not each.done()]
        new = [*map(workers.submit, islice(remaining, max(workers.count() - len(running), 0)))]
        started += new
        if not started:
            return
        if not started[0].done():
            wait(running + new, return_when=FIRST_COMPLETED)
        while started and started[0].done():
            yield workers.confirm(started.pop(0).result())


@contextmanager
def thread_workers(attempt: Callable[[int, Event], Trial], jobs: int) -> Iterator[Workers]:
    """`attempt` takes a seed, and an event that tells it to give up."""
    given_up = Event()
    with ThreadPoolExecutor(jobs) as pool:
        try:
            yield Workers(lambda seed: pool.submit(attempt, seed, given_up), lambda: jobs)
        finally:
            given_up.set()


def local_workers(
    guest: Guest, timeout: float, jobs: int, remark: Remark
) -> AbstractContextManager[Workers]:
    return thread_workers(lambda seed, end: try_seed(guest, seed, timeout, remark, end), jobs)


class ClusterFailed(EmutraceError):
    pass


@contextmanager
def cluster_client(address: str) -> Iterator[Any]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise ClusterFailed(
            "--scheduler needs Dask: install emutrace with its extra, `pip install '.[dask]'`"
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # We report its failures.
    try:
        client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        client.wait_for_workers(1, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ClusterFailed(
            f"found no Dask scheduler with a worker at {address} ({error}): correct --scheduler"
        ) from None
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            yield client
        except (KilledWorker, CancelledError, ConnectionError) as error:
            raise ClusterFailed(f"the Dask cluster failed ({error}): see its logs") from None


def client_workers(
    client: Any, attempt: Callable[[bytes, str, int], Trial], sent: bytes
) -> Workers:
    """`attempt` takes what was sent, a key for that, and a seed."""
    # As a task's result it can be made again, when the worker that held it has died.
    held, pool = client.submit(bytes, sent, pure=False), client.get_executor(pure=False)
    return Workers(
        lambda seed: pool.submit(attempt, held, str(held.key), seed),
        lambda: max(1, sum(client.nthreads().values())),
    )


@contextmanager
def cluster_workers(
    guest: Guest, first_seed: int, timeout: float, address: str, remark: Remark
) -> Iterator[Workers]:
    """The workers get the guest as a bundle, so they need only emutrace and the same QEMU."""
    with cluster_client(address) as client, io.BytesIO() as packed, ExitStack() as resources:
        sent = cluster_guest(guest, first_seed, timeout, resources, remark)

        def confirm(trial: Trial) -> Trial:
            if sent is guest or not trial.behaviour.has_failed:
                return trial
            return try_seed(guest, trial.seed, timeout, remark, Event())

        variables = tuple(replace(each, is_taken=False) for each in guest.variables)
        write_bundle(packed, replace(sent, variables=variables), timeout, None)
        yield replace(client_workers(client, _try_on_worker, packed.getvalue()), confirm=confirm)


class _WorkersGuest:
    """The guest of the latest hunt that this worker took part in."""

    def __init__(self) -> None:
        self._lock, self._key, self._resources = Lock(), "", ExitStack()

    def get(self, bundle: bytes, key: str) -> tuple[Guest, float]:
        with self._lock:
            if key != self._key:
                self._resources.close()
                self._key, self._resources = "", ExitStack()
                file = io.BytesIO(bundle)
                self._opened = open_bundle(file, "the hunt", None, self._resources, is_workers=True)
                self._key = key
            if difference := self._opened.other_qemu:
                raise EmutraceError(f"a worker can't join the hunt: {difference}; install the same")
            return self._opened.guest, self._opened.manifest.timeout


_workers_guest = _WorkersGuest()


def _try_on_worker(bundle: bytes, key: str, seed: int) -> Trial:
    guest, timeout = _workers_guest.get(bundle, key)
    return try_seed(guest, seed, timeout, say_nothing, Event())
