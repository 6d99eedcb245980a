"""What a bundle says of itself. It comes from someone else, so every field is checked, and none
becomes more than the value of one fixed option of QEMU's."""

import json
import re
from dataclasses import asdict, dataclass
from typing import Any

from emutrace.errors import EmutraceError
from emutrace.guest.vm_arches import vm_arch
from emutrace.record.hardware import Hardware
from emutrace.recording import Outcome
from emutrace.tracing.machine.request import LEAST_MEGABYTES, MOST_CPUS, MOST_MEGABYTES
from emutrace.tracing.machine.run import Behaviour

FORMAT_VERSION = 1
LONGEST_TIMEOUT = 86_400
CPU_MODEL = r"[\w.+-]+(,[\w.+-]+(=[\w.+-]+)?)*"
ANY_TEXT = r"(?s).*"


class BadBundle(EmutraceError):
    """A file is no bundle, is damaged, or comes from a later release."""


@dataclass(frozen=True)
class Expected:
    behaviour: Behaviour
    fingerprint: str | None  # None if the first trace was only of a window.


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

    def to_json(self) -> str:
        hardware = {**vars(self.hardware), "arch": self.hardware.arch.name}
        expected = self.expected and asdict(self.expected)
        fields = {**vars(self), "hardware": hardware, "expected": expected}
        return json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=1)


def parse_manifest(raw: bytes) -> Manifest:
    """Raise ValueError, with the field's name, if it is damaged."""
    top = _Fields(json.loads(raw))
    if (version := top.number("format_version", 1, 2**32)) > FORMAT_VERSION:
        raise BadBundle(
            f"the bundle has format version {version}, and this emutrace reads up to "
            f"{FORMAT_VERSION}: upgrade emutrace"
        )
    machine, digests = top.fields("hardware"), top.fields("digests")
    hardware = Hardware(
        vm_arch(machine.text("arch")),
        machine.number("cpus", 1, MOST_CPUS),
        machine.number("megabytes", LEAST_MEGABYTES, MOST_MEGABYTES),
        machine.number("shift", 0, 10),
        machine.text("cpu_model", CPU_MODEL) if machine.has("cpu_model") else None,
        machine.text("kernel_line", r"[^\0\ud800-\udfff]{0,4096}"),
    )
    words = _Fields(dict(enumerate(top.get("command", list))))
    timeout = top.get("timeout", int | float)
    if not 0 < timeout <= LONGEST_TIMEOUT or not words.names:
        raise ValueError("timeout" if words.names else "command")
    return Manifest(
        top.text("qemu_version"),
        hardware,
        tuple(map(words.text, words.names)),
        top.number("seed", 0, 2**63 - 1) if top.has("seed") else None,
        timeout,
        top.number("tick_limit", 0, 2**32 - 1),
        {name: digests.text(name, "[0-9a-f]{32}") for name in digests.names},
        _expected(top.fields("expected")) if top.has("expected") else None,
    )


def _expected(given: "_Fields") -> Expected:
    seen = given.fields("behaviour")
    ending = seen.fields("outcome")
    outcome = Outcome(
        exit_status=ending.get("exit_status", int | None),
        timed_out=ending.get("timed_out", bool),
        panic=ending.get("panic", str | None),
    )
    digest, stdout, stderr, console = map(seen.text, ("digest", "stdout", "stderr", "console"))
    behaviour = Behaviour(outcome, digest, stdout, stderr, console, seen.get("icount", int | None))
    return Expected(behaviour, given.get("fingerprint", str | None))


class _Fields:
    def __init__(self, values: object) -> None:
        if not isinstance(values, dict):
            raise ValueError("manifest")
        self._values, self.names = values, list(values)

    def has(self, name: str) -> bool:
        return self._values.get(name) is not None

    def get(self, name: str, kind: Any) -> Any:
        if not isinstance(value := self._values.get(name), kind):
            raise ValueError(name)
        return value

    def fields(self, name: str) -> "_Fields":
        return _Fields(self.get(name, dict))

    def number(self, name: str, least: int, most: int) -> int:
        if not least <= (value := int(self.get(name, int))) <= most:
            raise ValueError(name)
        return value

    def text(self, name: str, pattern: str = ANY_TEXT) -> str:
        if not re.fullmatch(pattern, value := str(self.get(name, str)), re.ASCII):
            raise ValueError(name)
        return value
