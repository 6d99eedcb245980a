"""Runs a bundle's failure again, traced, and checks that it is the same."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from emutrace.base.text import Remark, printable
from emutrace.capture.options import TraceOptions
from emutrace.replay.manifest import BadBundle
from emutrace.replay.options import ReplayOptions
from emutrace.replay.unbundling import Unbundled, open_bundle
from emutrace.vm.trace import VmResult, trace_guest
from emutrace.vm.variables import EnvironmentVariable


@dataclass(frozen=True)
class Replay:
    result: VmResult
    differences: list[str]  # From the run that the bundle was made of: "output", and so on.
    other_qemu: str | None
    lacking_variables: tuple[str, ...] = ()  # Ours lacks them, or has another length.
    taken_variables: tuple[str, ...] = ()  # From our environment.


def unbundle(options: ReplayOptions, resources: ExitStack) -> Unbundled:
    path, qemu = Path(options.bundle), options.qemu
    try:
        if path.exists() and not path.is_file():
            raise OSError(0, "it is no regular file")
        file = resources.enter_context(path.open("rb"))
    except OSError as error:
        raise BadBundle(
            f"cannot read {path} ({error.strerror}): name a file that `emutrace hunt` wrote"
        ) from None
    opened = open_bundle(file, str(path), Path(qemu) if qemu else None, resources)
    variables = tuple(_ours(each) or each for each in opened.guest.variables)
    return replace(opened, guest=replace(opened.guest, variables=variables))


def _ours(variable: EnvironmentVariable) -> EnvironmentVariable | None:
    """One of another length would move all that is on the program's stack."""
    ours = replace(variable, value=os.environ.get(variable.name, ""))
    return ours if variable.is_taken and ours.size == variable.size else None


def _lack(variable: EnvironmentVariable) -> str:
    has = "has another length" if variable.name in os.environ else "is not set"
    return (
        f"{printable(variable.name)} {has} here, so the program gets {variable.size} stars for it: "
        "if it uses the value, set it as it was for the hunt"
    )


def replay(opened: Unbundled, options: ReplayOptions, remark: Remark) -> Replay:
    expected = opened.manifest.expected
    if expected is None:
        raise BadBundle("the bundle holds no failure: name a file that `emutrace hunt` wrote")
    if opened.other_qemu:
        remark(f"the bundle may not repeat: {opened.other_qemu}")
    wanted = [each for each in opened.manifest.variables if each.is_taken]
    taken = tuple(each.name for each in wanted if _ours(each))
    lacking = [each for each in wanted if not _ours(each)]
    if taken:
        remark(f"taking {printable(', '.join(taken))} from your environment")
    for each in lacking:
        remark(_lack(each))
    traced = TraceOptions.of(options, timeout=opened.manifest.timeout)
    result = trace_guest(opened.guest, traced, remark)
    differences = expected.differences(result.unless_interrupted())
    return Replay(result, differences, opened.other_qemu, tuple(e.name for e in lacking), taken)
