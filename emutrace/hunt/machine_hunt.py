"""A hunt whose trials run in a VM."""

import tempfile
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output
from emutrace.base.text import Remark
from emutrace.capture.output_names import set_aside
from emutrace.hunt.found import Hunt
from emutrace.hunt.inventory import inventory_of
from emutrace.hunt.options import HuntOptions
from emutrace.hunt.search import Workers, cluster_workers, local_workers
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
from emutrace.vm.stdin import NO_INPUT_READ, Input
from emutrace.vm.trace import trace_guest, trace_with_input


class MachineHunt:
    def __init__(
        self, options: HuntOptions, stdin: Input, resources: ExitStack, remark: Remark
    ) -> None:
        self._options, self._each_run, self._remark = options, VmOptions.of(options), remark
        first = replace(self._each_run, seed=options.seeds[0])
        stdin, doubts = _settled_input(first, stdin, remark)
        guest = assemble_guest(self._each_run, resources, remark, stdin)
        if guest.hardware.shift is None:
            raise EmutraceError(WILL_NOT_REPEAT)
        if options.initrd and plain_initrd(Path(options.initrd)) is None:
            raise EmutraceError(
                f"cannot unpack {options.initrd}, so a bundle would hold all of it: give --initrd "
                "a cpio archive, plain or packed with gzip, xz, zstd, bzip2 or lz4"
            )
        self._guest = guest.with_fixed_payload(resources)
        self.begun = Hunt(guest.command, doubts=doubts, in_vm=True)

    def workers(self) -> AbstractContextManager[Workers]:
        options, guest, remark = self._options, self._guest, self._remark
        assert options.timeout
        if address := options.scheduler:
            return cluster_workers(guest, options.seeds[0], options.timeout, address, remark)
        return local_workers(guest, options.timeout, options.job_count, remark)

    def keep(self, found: Hunt, bundle: Output) -> Hunt:
        return _trace(found, self._guest, self._each_run, bundle, self._remark)


def _settled_input(
    options: VmOptions, stdin: Input, remark: Remark
) -> tuple[Input, tuple[str, ...]]:
    """All seeds get as much of a pipe as the first one reads. Also give any doubt."""
    if not stdin.is_open:
        return stdin, ()
    with tempfile.TemporaryDirectory(prefix="emutrace-") as folder:
        first = replace(options, output=f"{folder}/", paused=True, export=False)
        first = replace(first, start_at=None, stop_at=None)
        trace_with_input(first, stdin, remark, is_silent=True).unless_interrupted()
    if stdin.was_touched:
        return stdin, stdin.losses()
    if stdin.has_news():
        remark(NO_INPUT_READ.format(first.seed))
    return Input(), ()


def _trace(found: Hunt, guest: Guest, options: VmOptions, bundle: Output, remark: Remark) -> Hunt:
    assert options.timeout
    trial = found.failures[0]
    failing_guest = guest.with_seed(trial.seed, options.timeout)
    failing = trace_guest(failing_guest, options, remark, is_silent=True).unless_interrupted()
    found = found.with_failing(failing)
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
