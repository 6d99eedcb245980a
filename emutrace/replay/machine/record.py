"""`record --system`: a run of `vm` whose recording holds its guest."""

import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from emutrace.analysis.recorded_run import Outcome, RecordedRun
from emutrace.base.errors import EmutraceError, MachineFailed
from emutrace.base.limits import LONGEST_TIMEOUT
from emutrace.base.text import Remark, say_nothing
from emutrace.capture.secrecy import looks_secret
from emutrace.format.chunks import ChunkKind, ChunkWriter
from emutrace.provision.guest_files.initrd import plain_initrd
from emutrace.replay.bundle import read_manifest, write_bundle
from emutrace.replay.machine.archives import Archives, File
from emutrace.replay.machine.redaction import fewest_files
from emutrace.replay.machine.replayer import repeats
from emutrace.replay.machine.stored_guest import GuestEnd, store_bundle, store_contents
from emutrace.vm.assembly import WILL_NOT_REPEAT
from emutrace.vm.emulator import scratch_file
from emutrace.vm.guest import Guest
from emutrace.vm.options import VmOptions
from emutrace.vm.run import GuestRun
from emutrace.vm.stdin import Input
from emutrace.vm.trace import RunWatcher, VmResult, trace_with_input
from emutrace.vm.tracer import MachineTracer

UNREPEATABLE = (
    "cannot tell which files the run read, so it will not replay: build the kernel with "
    "CONFIG_KALLSYMS and CONFIG_DEBUG_INFO_BTF, or give --vmlinux"
)


class GuestKeeper(RunWatcher):
    """Puts a bundle into the recording."""

    def __init__(self, guest: Guest, bundle: IO[bytes], is_boot: bool = False) -> None:
        self._bundle = bundle
        sizes = {each.name: each.size for each in guest.variables if each.is_taken}
        self.facts = {"replayable": True, "withheld": sizes, "boots": is_boot}

    def begin(self, tracer: MachineTracer, run: GuestRun) -> None:
        self._file, self._began = tracer.session.writer.file, time.monotonic()
        tracer.obeys_ctl = False
        self.facts = {**self.facts, "starts_paused": tracer.starts_paused}
        store_bundle(self._file, self._bundle)

    def end(self, run: GuestRun, outcome: Outcome) -> Outcome:
        out, errors = run.emulator.out, run.emulator.errors
        end = GuestEnd(
            was_ended=run.was_ended,
            seconds=min(time.monotonic() - self._began, LONGEST_TIMEOUT),
            output_sizes=(out.size, errors.size),
            # A hash would let a value that was printed be guessed.
            output_digest="" if self.facts["withheld"] else out.digest() + errors.digest(),
        )
        self._file.write_json(ChunkKind.GUEST_END, end)
        return outcome


class FileKeeper(GuestKeeper):
    """Adds each of the user's files as it is read, so that they are there if we are killed."""

    def __init__(
        self, guest: Guest, options: VmOptions, resources: ExitStack, remark: Remark
    ) -> None:
        self.archives, self.kept = Archives(guest, resources), set[File]()
        self._by_inode: dict[str, File] = {}
        with suppress(MachineFailed):  # The run itself says why, or with --boot shows it.
            self._by_inode = self.archives.by_inode(remark)
        timeout = min(options.timeout or LONGEST_TIMEOUT, LONGEST_TIMEOUT)
        write_bundle(bundle := scratch_file(resources), self.archives.guest_with(()), timeout, None)
        super().__init__(guest, bundle, options.boot)

    def begin(self, tracer: MachineTracer, run: GuestRun) -> None:
        super().begin(tracer, run)
        tracer.notes.on_read = self._on_read

    def _on_read(self, inode: str) -> None:
        if file := self._by_inode.get(inode):
            self.keep(file, self._file)

    def keep(self, file: File, writer: ChunkWriter) -> None:
        self.kept.add(file)
        member = "initramfs" if file.archive == "initrd" else file.archive
        span = range(file.member.start, file.member.start + file.member.size)
        store_contents(writer, member, self.archives.copy_of(file.archive), span)


def with_bundle(result: VmResult, bundle: Path) -> VmResult:
    """Make a finished recording replayable, by adding a bundle of its run and a later head."""
    recording = result.recording
    if recording.reader.file.was_replaced or not recording.path.is_file():
        return result
    with bundle.open("rb") as source, recording.path.open("ab") as output:
        manifest, file = read_manifest(source, str(bundle)), ChunkWriter(output, is_new=False)
        digest = manifest.expected.behaviour.digest if manifest.expected else ""
        end = GuestEnd(
            was_ended=False, seconds=manifest.timeout, output_sizes=(0, 0), output_digest=digest
        )
        store_bundle(file, source)
        file.write_json(ChunkKind.GUEST_END, end)
        facts = {"replayable": True, "withheld": manifest.withheld}
        file.write_json(ChunkKind.HEAD, {**recording.reader.head, **facts})
    return replace(result, recording=RecordedRun(recording.path))


def record_machine(options: VmOptions, remark: Remark) -> VmResult:
    if options.initrd and Path(options.initrd).is_file() and not plain_initrd(Path(options.initrd)):
        raise EmutraceError(
            f"cannot unpack {options.initrd}, so the recording would hold all of it: give --initrd "
            "a cpio archive, plain or packed with gzip, xz, zstd, bzip2 or lz4"
        )
    keepers: list[FileKeeper] = []

    def watch(guest: Guest, resources: ExitStack) -> tuple[Guest, RunWatcher]:
        if guest.hardware.shift is None:
            raise EmutraceError(WILL_NOT_REPEAT)
        variables = (
            replace(each, is_taken=True)
            if looks_secret(each.name, each.value) and not each.is_images
            else each
            for each in guest.variables
        )
        keeper = FileKeeper(replace(guest, variables=tuple(variables)), options, resources, remark)
        keepers.append(keeper)
        return keeper.archives.guest_with(keeper.archives.users), keeper

    def complete(result: VmResult) -> VmResult:
        return _with_unseen_reads(result, keepers[-1], remark)

    stdin = Input.open(options.stdin, options.timeout)
    return trace_with_input(options, stdin, remark, watch=watch, complete=complete)


def _with_unseen_reads(result: VmResult, keeper: FileKeeper, remark: Remark) -> VmResult:
    """No read shows during the boot, or in a kernel that lacks symbols. Trials find those."""
    archives, kept = keeper.archives, frozenset(keeper.kept)
    suspects = sorted(
        each
        for each in archives.users
        if each not in kept and (each.archive == "initrd" or not result.inodes_read)
    )

    def is_enough(files: frozenset[File]) -> bool:
        return repeats(result.recording, archives.guest_with(files), say_nothing)

    if not suspects or not result.recording.overview.instructions or is_enough(kept):
        return result
    remark("the run changes without some file that it was not seen to read; seeking which")
    if (needed := fewest_files(is_enough, kept, suspects)) is None:
        remark(UNREPEATABLE)
        return result
    if result.recording.reader.file.was_replaced:
        return result
    with result.recording.path.open("ab") as output:
        for file in sorted(needed - kept):
            keeper.keep(file, ChunkWriter(output, is_new=False))
    return replace(result, recording=RecordedRun(result.recording.path))
