"""Runs a bundle's failure again, traced, and checks that it is the same."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base import cache
from emutrace.base.output import StrPath
from emutrace.base.text import Remark
from emutrace.capture.options import OutputOptions, TraceOptions
from emutrace.capture.session import RunResult
from emutrace.format.chunks import is_bundle
from emutrace.format.reader import RecordingReader
from emutrace.replay import withheld
from emutrace.replay.bundle import read_manifest
from emutrace.replay.kept import kept_recording, key_of
from emutrace.replay.kinds import replayer_of, sparing
from emutrace.replay.machine.record import GuestKeeper
from emutrace.replay.machine.replayer import Follower
from emutrace.replay.manifest import BadBundle
from emutrace.replay.options import BundleOptions
from emutrace.replay.programs.replayer import ProgramReplayer
from emutrace.replay.replayer import ReplayDiffers
from emutrace.replay.unbundling import Unbundled, open_bundle, with_our_variables
from emutrace.vm.run import Behaviour
from emutrace.vm.trace import RunWatcher, VmResult, trace_guest

KEPT_BYTES = 4096


@dataclass(frozen=True)
class Replay:
    result: VmResult
    differences: list[str]  # From the run that the bundle was made of: "output", and so on.
    other_qemu: str | None
    lacking_variables: tuple[str, ...] = ()  # Ours lacks them, or has another length.
    taken_variables: tuple[str, ...] = ()  # From our environment.


def unbundle(path: StrPath, qemu: StrPath | None, resources: ExitStack) -> Unbundled:
    file, chosen = _open(Path(path), resources), Path(qemu) if qemu else None
    return with_our_variables(open_bundle(file, str(path), chosen, resources))


def _open(path: Path, resources: ExitStack) -> IO[bytes]:
    try:
        if path.exists() and not path.is_file():
            raise OSError(0, "it is no regular file")
        return resources.enter_context(path.open("rb"))
    except OSError as error:
        raise BadBundle(
            f"cannot read {path} ({error.strerror}): name a file that `emutrace hunt` wrote"
        ) from None


def replay(opened: Unbundled, options: BundleOptions, remark: Remark) -> Replay:
    for each in withheld.remarks(opened.manifest.withheld):
        remark(each)
    if (options.start, options.end) == (None, None):
        return _run(opened, options, remark)
    # Only a whole run has the bundle's fingerprint, so a window is held against one of those.
    whole = RecordedRun(recording_of_bundle(Path(options.bundle), remark, options.qemu))
    follower = Follower(whole, whole.window(options.start, options.end))
    result = follower.trace(opened.guest, options, remark)
    return _replay_of(opened, result, ["instructions"] * bool(follower.difference))


def is_programs_bundle(path: StrPath) -> bool:
    """That of an isolated trial is a recording."""
    return Path(path).is_file() and not is_bundle(Path(path))


def replay_program(options: BundleOptions, remark: Remark) -> Replay:
    recording, heard = RecordedRun(options.bundle), [b"", b""]
    replayer = replayer_of(recording, remark, options.qemu)
    if not isinstance(replayer, ProgramReplayer):
        raise BadBundle(f"{recording.path} is a machine's recording: open it, and call `replay`")

    def hear(stream: int, data: bytes) -> None:
        heard[stream == 2] = (heard[stream == 2] + data)[-KEPT_BYTES:]

    window = recording.window(options.start, options.end)
    again = replace(replayer, listener=hear).execute(sparing(recording.path, options), window)
    stdout, stderr = (each.decode(errors="replace") for each in heard)
    seen = Behaviour(again.result.recording.outcome, "", stdout, stderr, "")
    result, sizes = VmResult(**vars(again.result), behaviour=seen), recording.withheld
    differences = ["instructions"] * bool(again.difference)
    return Replay(result, differences, None, withheld.lacking(sizes), withheld.taken(sizes))


def difference_of(again: Replay, opened: Unbundled) -> str | None:
    if not again.differences:
        return None
    changed, cause = ", ".join(again.differences), opened.likely_cause("bundle")
    return f"this is NOT the bundle's run: its {changed} changed; {cause}"


def recording_of_bundle(path: Path, remark: Remark, qemu: StrPath | None = None) -> RecordingReader:
    """A bundle has no events, so it is run once. That gives a replayable recording."""
    with ExitStack() as resources:
        file = _open(path, resources)
        manifest = read_manifest(file, str(path))

        def make(name: str) -> RunResult:
            remark(f"running {path} once, to see what it does")
            withheld.hand_over(manifest.withheld)  # That announces them.
            opened = with_our_variables(
                open_bundle(file, str(path), Path(qemu) if qemu else None, resources)
            )
            output = OutputOptions(output=name, export=False)
            again = _run(opened, output, remark, GuestKeeper(opened.guest, file))
            if difference := difference_of(again, opened):
                raise ReplayDiffers(difference)
            return again.result

        return kept_recording(key_of(cache.file_identity(path), manifest.withheld), make)


def _run(
    opened: Unbundled, output: OutputOptions, remark: Remark, keeper: RunWatcher | None = None
) -> Replay:
    expected = opened.manifest.expected
    if expected is None:
        raise BadBundle("the bundle holds no failure: name a file that `emutrace hunt` wrote")
    if opened.other_qemu:
        remark(f"the bundle may not repeat: {opened.other_qemu}")
    traced = TraceOptions.of(output, timeout=opened.manifest.timeout)
    result = trace_guest(opened.guest, traced, remark, is_silent=bool(keeper), watcher=keeper)
    return _replay_of(opened, result, expected.differences(result.unless_interrupted()))


def _replay_of(opened: Unbundled, result: VmResult, differences: list[str]) -> Replay:
    sizes = opened.manifest.withheld
    names = (withheld.lacking(sizes), withheld.taken(sizes))
    return Replay(result, differences, opened.other_qemu, *names)
