"""What a bundle says of itself. It comes from someone else, so every field is checked, and none
becomes more than the value of one fixed option of QEMU's."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Annotated, TypedDict

from emutrace.analysis.recorded_run import Outcome
from emutrace.arch import vm_arch
from emutrace.base.errors import EmutraceError
from emutrace.base.limits import LONGEST_TIMEOUT
from emutrace.format.shapes import Word, parse, within
from emutrace.vm.hardware import Hardware
from emutrace.vm.options import LEAST_MEGABYTES, MOST_CPUS, MOST_MEGABYTES
from emutrace.vm.run import Behaviour
from emutrace.vm.trace import VmResult
from emutrace.vm.variables import EnvironmentVariable

FORMAT_VERSION = 2  # In 1, the variables were in the payload's script.
LARGEST_ENVIRONMENT = 1 << 23
ANY_BYTES = r"[^\0\ud800-\udc7f\udd00-\udfff]"  # As Python spells those of a variable.


def _matches(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern, re.ASCII).fullmatch


class _Versioned(TypedDict):
    format_version: Annotated[int, within(1, 2**32)]


class _StoredHardware(TypedDict):
    arch: str
    cpus: Annotated[int, within(1, MOST_CPUS)]
    megabytes: Annotated[int, within(LEAST_MEGABYTES, MOST_MEGABYTES)]
    shift: Annotated[int, within(0, 10)] | None
    cpu_model: Annotated[str, _matches(r"[\w.+-]+(,[\w.+-]+(=[\w.+-]+)?)*")]
    kernel_line: Annotated[str, _matches(r"[^\0\ud800-\udfff]{0,4096}")]


class _StoredFailure(TypedDict):
    exit_status: Word | None
    timed_out: bool
    panic: str | None
    output_digest: str
    icount: int | None
    fingerprint: str | None
    stdout: str
    stderr: str
    console: str


class _StoredVariable(TypedDict):
    name: Annotated[str, _matches(rf"(?!.*=){ANY_BYTES}+")]
    size: Word
    value: Annotated[str, _matches(f"{ANY_BYTES}*")] | None  # None if it is the user's to give.
    is_images: bool


class _Added(TypedDict, total=False):
    variables: Annotated[
        list[_StoredVariable], lambda each: sum(e["size"] for e in each) <= LARGEST_ENVIRONMENT
    ]


class _Stored(_Versioned, _Added):
    emutrace_version: str  # Only for people.
    qemu_version: str
    hardware: _StoredHardware
    command: Annotated[list[str], len]
    seed: Annotated[int, within(0, 2**63 - 1)] | None
    timeout: Annotated[float, lambda seconds: 0 < seconds <= LONGEST_TIMEOUT]
    tick_limit: Word
    digests: dict[str, Annotated[str, _matches("[0-9a-f]{32}")]]
    expected: _StoredFailure | None


class BadBundle(EmutraceError):
    """A file is no bundle, is damaged, or comes from a later release."""


@dataclass(frozen=True)
class Expected:
    behaviour: Behaviour
    fingerprint: str | None  # None if the first trace was only of a window.

    def differences(self, result: VmResult) -> list[str]:
        is_other = self.fingerprint and self.fingerprint != result.recording.fingerprint
        return self.behaviour.differences(result.behaviour) + ["fingerprint"] * bool(is_other)


@dataclass(frozen=True)
class Manifest:
    qemu_version: str
    hardware: Hardware
    command: tuple[str, ...]
    seed: int | None
    timeout: float
    tick_limit: int
    digests: dict[str, str]  # Of the other members, unpacked.
    expected: Expected | None
    variables: tuple[EnvironmentVariable, ...] = ()  # Those that were taken have stars for values.

    @property
    def withheld(self) -> dict[str, int]:
        return {each.name: each.size for each in self.variables if each.is_taken}

    def to_json(self) -> str:
        stored = _Stored(
            format_version=FORMAT_VERSION,
            emutrace_version=version("emutrace"),
            qemu_version=self.qemu_version,
            hardware=_StoredHardware(
                arch=self.hardware.arch.name,
                cpus=self.hardware.cpus,
                megabytes=self.hardware.megabytes,
                shift=self.hardware.shift,
                cpu_model=self.hardware.cpu_model or self.hardware.machine.cpu,
                kernel_line=self.hardware.kernel_line,
            ),
            command=list(self.command),
            seed=self.seed,
            timeout=self.timeout,
            tick_limit=self.tick_limit,
            digests=self.digests,
            expected=_to_stored(self.expected) if self.expected else None,
            variables=[
                _StoredVariable(
                    name=each.name,
                    size=each.size,
                    value=None if each.is_taken else each.value,
                    is_images=each.is_images,
                )
                for each in self.variables
            ],
        )
        return json.dumps(stored, indent=1)


def parse_manifest(raw: bytes) -> Manifest:
    """Raise ValueError, with the field's name, if it is damaged."""
    if (found := parse(raw, _Versioned)["format_version"]) > FORMAT_VERSION:
        raise BadBundle(
            f"the bundle has format version {found}, and this emutrace reads up to "
            f"{FORMAT_VERSION}: upgrade emutrace"
        )
    stored: _Stored = parse(raw, _Stored)
    machine = stored["hardware"]
    if machine["shift"] is None:  # No such run repeats.
        raise ValueError("shift")
    hardware = Hardware(
        vm_arch(machine["arch"]),
        machine["cpus"],
        machine["megabytes"],
        machine["shift"],
        machine["cpu_model"],
        machine["kernel_line"],
    )
    return Manifest(
        stored["qemu_version"],
        hardware,
        tuple(stored["command"]),
        stored["seed"],
        stored["timeout"],
        stored["tick_limit"],
        stored["digests"],
        _from_stored(stored["expected"]) if stored["expected"] else None,
        tuple(map(_variable, stored.get("variables", ()))),
    )


def _variable(stored: _StoredVariable) -> EnvironmentVariable:
    if stored["value"] is None:
        return EnvironmentVariable(stored["name"], "*" * stored["size"], is_taken=True)
    return EnvironmentVariable(stored["name"], stored["value"], is_images=stored["is_images"])


def _to_stored(expected: Expected) -> _StoredFailure:
    seen = expected.behaviour
    return _StoredFailure(
        exit_status=seen.outcome.exit_status,
        timed_out=seen.outcome.timed_out,
        panic=seen.outcome.panic,
        output_digest=seen.digest,
        icount=seen.icount,
        fingerprint=expected.fingerprint,
        stdout=seen.stdout,
        stderr=seen.stderr,
        console=seen.console,
    )


def _from_stored(stored: _StoredFailure) -> Expected:
    outcome = Outcome(stored["exit_status"], timed_out=stored["timed_out"], panic=stored["panic"])
    texts = (stored["output_digest"], stored["stdout"], stored["stderr"], stored["console"])
    return Expected(Behaviour(outcome, *texts, stored["icount"]), stored["fingerprint"])
