"""A hunt from start to end: the search, then the traces of a failing and a passing seed."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output
from emutrace.base.text import Remark
from emutrace.capture.output_names import OutputName, set_aside
from emutrace.hunt.inventory import Inventory, inventory_of
from emutrace.hunt.options import DEFAULT_TIMEOUT, HuntOptions
from emutrace.hunt.search import Trial, Workers, cluster_workers, local_workers, trials
from emutrace.provision.guest_files.initrd import plain_initrd
from emutrace.replay.bundle import PIECE_BYTES, write_bundle
from emutrace.replay.machine.record import with_bundle
from emutrace.replay.machine.redaction import redact
from emutrace.replay.manifest import Expected
from emutrace.vm.assembly import WILL_NOT_REPEAT, assemble_guest
from emutrace.vm.emulator import scratch_file
from emutrace.vm.guest import Guest
from emutrace.vm.options import VmOptions
from emutrace.vm.seeds import shift_for
from emutrace.vm.stdin import Input
from emutrace.vm.trace import VmResult, trace_guest, trace_with_input

SEEDS_FOR_A_PASS = 12  # How many more to try, when the first seed of all fails.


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
        self.found = replace(found, doubts=(*found.doubts, "the hunt was interrupted"))


def hunt(
    options: HuntOptions,
    remark: Remark,
    progress: Callable[[Trial], None] = lambda trial: None,
) -> Hunt:
    timeout = options.timeout or DEFAULT_TIMEOUT
    with ExitStack() as resources:
        name = OutputName(options.output_file(""), resources, remark, role=".bundle")
        each_run = VmOptions.of(options, output=name.file(""), timeout=timeout)
        bundle = resources.enter_context(Output(name.file(".bundle")))
        stdin, doubts = _settled_input(replace(each_run, seed=options.seeds[0]), remark)
        guest = assemble_guest(each_run, resources, remark, stdin)
        if guest.hardware.shift is None:
            raise EmutraceError(WILL_NOT_REPEAT)
        if options.initrd and plain_initrd(Path(options.initrd)) is None:
            raise EmutraceError(
                f"cannot unpack {options.initrd}, so a bundle would hold all of it: give --initrd "
                "a cpio archive, plain or packed with gzip, xz, zstd, bzip2 or lz4"
            )
        guest = guest.with_fixed_payload(resources)
        jobs = options.jobs or len(os.sched_getaffinity(0))
        found = Hunt(guest.command, doubts=doubts)
        try:
            with (
                cluster_workers(guest, options.seeds[0], timeout, options.scheduler, remark)
                if options.scheduler
                else local_workers(guest, timeout, jobs, remark)
            ) as workers:
                for trial in _search(workers, options):
                    found.trials.append(trial)
                    progress(trial)
            if not found.failures:
                return found
            return _trace(found, guest, each_run, bundle, remark)
        except KeyboardInterrupt:
            if found.trials:
                raise HuntInterrupted(found) from None
            raise


def _settled_input(options: VmOptions, remark: Remark) -> tuple[Input, tuple[str, ...]]:
    """All seeds get as much of a pipe as the first one reads. Also give any doubt."""
    stdin = Input.open(options.stdin, options.timeout)
    if not stdin.is_open:
        return stdin, ()
    with tempfile.TemporaryDirectory(prefix="emutrace-") as folder:
        first = replace(options, output=f"{folder}/", paused=True, export=False)
        first = replace(first, start_at=None, stop_at=None)
        trace_with_input(first, stdin, remark, is_silent=True).unless_interrupted()
    if stdin.was_touched:
        return stdin, stdin.losses()
    if stdin.has_news():
        remark(f"seed {first.seed} reads no input, so no seed gets ours: to insist, give --stdin -")
    return Input(), ()


def _search(workers: Workers, options: HuntOptions) -> Iterator[Trial]:
    verdicts = set()
    for count, trial in enumerate(trials(workers, options.seeds), 1):
        yield trial
        verdicts.add(trial.behaviour.has_failed)
        has_enough = len(verdicts) == 2 or (True in verdicts and count > SEEDS_FOR_A_PASS)
        if has_enough and not options.exhaustive:
            break


def _trace(found: Hunt, guest: Guest, options: VmOptions, bundle: Output, remark: Remark) -> Hunt:
    assert options.timeout
    trial = found.failures[0]
    failing_guest = guest.with_seed(trial.seed, options.timeout)
    failing = trace_guest(failing_guest, options, remark, is_silent=True).unless_interrupted()
    found = replace(found, failing=failing)
    if differences := trial.behaviour.differences(failing.behaviour):
        doubt = f"seed {trial.seed} did not repeat when traced: its {' and '.join(differences)}"
        found = replace(found, doubts=(*found.doubts, f"{doubt} changed"))
    if failing.behaviour.has_failed:
        is_whole = (options.start_at, options.stop_at, options.last) == (None, None, None)
        expected = Expected(failing.behaviour, failing.recording.fingerprint if is_whole else None)
        with ExitStack() as resources:
            facts = (failing_guest, failing, expected, options.timeout)
            redacted, doubts = redact(*facts, resources, remark)
            found = replace(found, doubts=found.doubts + doubts)
            if redacted:
                _save(redacted.guest, options.timeout, redacted.expected, bundle)
                found = replace(found, bundle=bundle.path, bundled=inventory_of(redacted))
                found = replace(found, failing=with_bundle(failing, bundle.path))

    passes = [each.seed for each in found.trials if not each.behaviour.has_failed]
    if passes:  # One with the same clock differs the least.
        seed = min(passes, key=lambda each: shift_for(each) != shift_for(trial.seed))
        options = replace(options, output=options.output_file(".passing"))
        passing = trace_guest(
            guest.with_seed(seed, options.timeout), options, remark, is_silent=True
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
