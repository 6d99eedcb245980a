"""A hunt from start to end: the search, then the traces of a failing and a passing seed."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output
from emutrace.capture.output_names import OutputName, set_aside
from emutrace.capture.session import Remark
from emutrace.hunt.inventory import Inventory, inventory_of
from emutrace.hunt.redaction import redact
from emutrace.hunt.search import Trial, Workers, cluster_workers, local_workers, trials
from emutrace.provision.guest_files.initrd import plain_initrd
from emutrace.replay.bundle import PIECE_BYTES, write_bundle
from emutrace.replay.manifest import LONGEST_TIMEOUT, Expected
from emutrace.vm.assembly import WILL_NOT_REPEAT, assemble_guest
from emutrace.vm.emulator import scratch_file
from emutrace.vm.guest import Guest
from emutrace.vm.request import VmRequest
from emutrace.vm.seeds import shift_for
from emutrace.vm.stdin import Input
from emutrace.vm.trace import VmResult, trace_guest, trace_with_input

DEFAULT_SEEDS = range(1, 101)
DEFAULT_TIMEOUT = 60.0
SEEDS_FOR_A_PASS = 12  # How many more to try, when the first seed of all fails.
ADDRESS = r"((tcp|tls|ws|wss)://)?[^/\s]+:\d{1,5}"
MOST_JOBS = 1024


@dataclass(frozen=True, kw_only=True)
class HuntRequest(VmRequest):
    """The options of `emutrace hunt`."""

    seeds: range = DEFAULT_SEEDS
    jobs: int | None = None  # By default, one for each core.
    scheduler: str | None = None
    exhaustive: bool = False  # Go on past the first failure.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.seeds or self.seeds[0] < 0 or self.seeds[-1] >= 2**63:
            raise EmutraceError("--seeds takes FROM:TO, from 0 up, with FROM no more than TO")
        if self.jobs is not None and not 1 <= self.jobs <= MOST_JOBS:
            raise EmutraceError(f"--jobs takes a number from 1 to {MOST_JOBS}")
        if self.scheduler is not None and not re.fullmatch(ADDRESS, self.scheduler):
            raise EmutraceError(f"{self.scheduler!r} is no tcp://HOST:PORT: correct --scheduler")
        if self.jobs and self.scheduler:
            raise EmutraceError("a cluster's workers set the pace: leave out --jobs")
        if (self.timeout or 0) > LONGEST_TIMEOUT:
            raise EmutraceError(f"a hunt's --timeout is at most {LONGEST_TIMEOUT} seconds a seed")


@dataclass(frozen=True)
class Hunt:
    command: tuple[str, ...]
    trials: list[Trial] = field(default_factory=list)  # In the order of their seeds.
    failing: VmResult | None = None
    passing: VmResult | None = None
    passing_seed: int | None = None
    bundle: Path | None = None
    doubts: tuple[str, ...] = ()
    bundled: Inventory | None = None

    @property
    def failures(self) -> list[Trial]:
        return [each for each in self.trials if each.behaviour.has_failed]


class HuntInterrupted(KeyboardInterrupt):
    """It holds the seeds that were tried until then."""

    def __init__(self, found: Hunt) -> None:
        self.found = replace(
            found,
            doubts=(
                *found.doubts,
                "the hunt was interrupted",
            ),
        )


def hunt(
    request: HuntRequest,
    remark: Remark = lambda text: None,
    progress: Callable[[Trial], None] = lambda trial: None,
) -> Hunt:
    timeout = request.timeout or DEFAULT_TIMEOUT
    with ExitStack() as resources:
        name = OutputName(request.output_file(""), resources, remark, role=".bundle")
        request = replace(request, output=name.file(""))
        bundle = resources.enter_context(Output(name.file(".bundle")))
        stdin, doubts = _settled_input(replace(request, timeout=timeout), remark)
        guest = assemble_guest(request, resources, remark, stdin)
        if guest.hardware.shift is None:
            raise EmutraceError(WILL_NOT_REPEAT)
        if request.initrd and plain_initrd(Path(request.initrd)) is None:
            raise EmutraceError(
                f"cannot unpack {request.initrd}, so a bundle would hold all of it: give --initrd "
                "a cpio archive, plain or packed with gzip, xz, zstd, bzip2 or lz4"
            )
        guest = guest.with_fixed_payload(resources)
        jobs = request.jobs or len(os.sched_getaffinity(0))
        found = Hunt(guest.command, doubts=doubts)
        try:
            with (
                cluster_workers(guest, timeout, request.scheduler)
                if request.scheduler
                else local_workers(guest, timeout, jobs, remark)
            ) as workers:
                for trial in _search(workers, request):
                    found.trials.append(trial)
                    progress(trial)
            if not found.failures:
                return found
            return _trace(found, guest, replace(request, timeout=timeout), bundle, remark)
        except KeyboardInterrupt:
            if found.trials:
                raise HuntInterrupted(found) from None
            raise


def _settled_input(request: HuntRequest, remark: Remark) -> tuple[Input, tuple[str, ...]]:
    """All seeds get as much of a pipe as the first one reads. Also give any doubt."""
    stdin = Input.open(request.stdin, request.timeout)
    if not stdin.is_open:
        return stdin, ()
    with tempfile.TemporaryDirectory(prefix="emutrace-") as folder:
        untraced = {"paused": True, "export": False, "start_at": None, "stop_at": None}
        first = replace(request, seed=request.seeds[0], output=f"{folder}/", **untraced)  # type: ignore[arg-type]
        trace_with_input(first, stdin, remark, is_silent=True).unless_interrupted()
    if stdin.was_touched:
        return stdin, stdin.losses()
    if stdin.has_news():
        remark(f"seed {first.seed} reads no input, so no seed gets ours: to insist, give --stdin -")
    return Input(), ()


def _search(workers: Workers, request: HuntRequest) -> Iterator[Trial]:
    verdicts = set()
    for count, trial in enumerate(trials(workers, request.seeds), 1):
        yield trial
        verdicts.add(trial.behaviour.has_failed)
        has_enough = len(verdicts) == 2 or (True in verdicts and count > SEEDS_FOR_A_PASS)
        if has_enough and not request.exhaustive:
            break


def _trace(found: Hunt, guest: Guest, request: HuntRequest, bundle: Output, remark: Remark) -> Hunt:
    assert request.timeout
    trial = found.failures[0]
    failing_guest = guest.with_seed(trial.seed, request.timeout)
    failing = trace_guest(failing_guest, request, remark, is_silent=True).unless_interrupted()
    found = replace(found, failing=failing)
    if differences := trial.behaviour.differences(failing.behaviour):
        doubt = f"seed {trial.seed} did not repeat when traced: its {' and '.join(differences)}"
        found = replace(
            found,
            doubts=(
                *found.doubts,
                f"{doubt} changed",
            ),
        )
    if failing.behaviour.has_failed:
        is_whole = (request.start_at, request.stop_at, request.last) == (None, None, None)
        expected = Expected(failing.behaviour, failing.recording.fingerprint if is_whole else None)
        with ExitStack() as resources:
            facts = (failing_guest, failing, expected, request.timeout)
            redacted, doubts = redact(*facts, resources, remark)
            found = replace(found, doubts=found.doubts + doubts)
            if redacted:
                _save(redacted.guest, request.timeout, redacted.expected, bundle)
                found = replace(found, bundle=bundle.path, bundled=inventory_of(redacted))

    passes = [each.seed for each in found.trials if not each.behaviour.has_failed]
    if passes:  # One with the same clock differs the least.
        seed = min(passes, key=lambda each: shift_for(each) != shift_for(trial.seed))
        options = replace(request, output=request.output_file(".passing"))
        passing = trace_guest(
            guest.with_seed(seed, request.timeout), options, remark, is_silent=True
        ).unless_interrupted()
        found = replace(found, passing=passing, passing_seed=seed)
    return found


def _save(guest: Guest, timeout: float, expected: Expected, output: Output) -> None:
    with ExitStack() as resources:
        write_bundle(packed := scratch_file(resources), guest, timeout, expected)
        packed.seek(0)
        while piece := packed.read(PIECE_BYTES):
            output.write(piece)
    set_aside(output.path)
    output.publish()
