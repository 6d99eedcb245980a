"""Runs a bundle's failure again, traced, and checks that it is the same."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from emutrace.files import Place
from emutrace.tracing.hunt.manifest import BadBundle
from emutrace.tracing.hunt.unbundling import Unbundled, open_bundle
from emutrace.tracing.machine.vm import VmResult, trace_guest
from emutrace.tracing.request import TraceOptions
from emutrace.tracing.session import Remark


@dataclass(frozen=True)
class Replay:
    result: VmResult
    differences: list[str]  # From the run that the bundle was made of: "output", and so on.
    other_qemu: str | None


def unbundle(bundle: Place, qemu: Place | None, resources: ExitStack) -> Unbundled:
    path = Path(bundle)
    try:
        if path.exists() and not path.is_file():
            raise OSError(0, "it is no regular file")
        file = resources.enter_context(path.open("rb"))
    except OSError as error:
        raise BadBundle(
            f"cannot read {path} ({error.strerror}): name a file that `emutrace hunt` wrote"
        ) from None
    return open_bundle(file, str(path), Path(qemu) if qemu else None, resources)


def replay(opened: Unbundled, options: TraceOptions, remark: Remark) -> Replay:
    expected = opened.manifest.expected
    if expected is None:
        raise BadBundle("the bundle holds no failure: name a file that `emutrace hunt` wrote")
    if opened.other_qemu:
        remark(f"the bundle may not repeat: {opened.other_qemu}")
    result = trace_guest(opened.guest, replace(options, timeout=opened.manifest.timeout), remark)
    result.unless_interrupted()
    differences = expected.behaviour.differences(result.behaviour)
    if expected.fingerprint not in (None, result.recording.fingerprint):
        differences.append("fingerprint")
    return Replay(result, differences, opened.other_qemu)
