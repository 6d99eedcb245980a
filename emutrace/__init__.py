"""Trace every call and syscall of an unmodified Linux program, on stock QEMU."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from emutrace.errors import EmutraceError
from emutrace.files import Place

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from emutrace.options import (
        CheckOptions,
        HuntOptions,
        QemuOptions,
        ReplayOptions,
        RunOptions,
        VmOptions,
    )
    from emutrace.recording import Recording
    from emutrace.results import Comparison, Hunt, Replay, Verdict
    from emutrace.tracing.live import Batch

__all__ = [
    "Batch",
    "EmutraceError",
    "Recording",
    "check",
    "diff",
    "hunt",
    "open",
    "qemu",
    "replay_bundle",
    "run",
    "vm",
]

# NumPy is imported on first use, so that `emutrace --help` and `doctor` start quickly.
_LAZY = {"Batch": "tracing.live", "Recording": "recording"}


def open(path: Place, symbols: Place | Sequence[Place] = ()) -> "Recording":
    """Open a recording. `symbols` are files or folders with names and lines that it lacks."""
    from emutrace.recording import Recording

    return Recording(path, symbols)


def run(command: Place | Sequence[Place] = (), **options: "Unpack[RunOptions]") -> "Recording":
    """Trace a program, given alone or with its arguments. How it ended is in `outcome`."""
    from emutrace.tracing.request import RunRequest
    from emutrace.tracing.run import trace

    return trace(RunRequest(_words(command), **options)).recording


def vm(command: Place | Sequence[Place] = (), **options: "Unpack[VmOptions]") -> "Recording":
    """Trace a Linux guest while it runs a program."""
    from emutrace.tracing.machine.request import VmRequest
    from emutrace.tracing.machine.vm import trace_vm

    return trace_vm(VmRequest(_words(command), **options)).recording


def qemu(command: Sequence[Place], **options: "Unpack[QemuOptions]") -> "Recording":
    """Trace a qemu-system command line of your own."""
    from emutrace.tracing.machine.own_qemu import trace_qemu
    from emutrace.tracing.machine.request import QemuRequest

    if not command:
        raise EmutraceError("give the emulator and its arguments, as a list")
    return trace_qemu(QemuRequest(_words(command), **options)).recording


def diff(*recordings: "Recording | Place") -> "Comparison":
    """Compare two or more recordings, given open or by their paths."""
    from emutrace.comparison.result import compare

    return compare([open(e) if isinstance(e, str | os.PathLike) else e for e in recordings])


def check(
    command: Place | Sequence[Place], baseline: Place, **options: "Unpack[CheckOptions]"
) -> "Verdict":
    """Hold a program's cost against a baseline."""
    from emutrace.checking import verdict
    from emutrace.tracing.request import RunRequest

    rest: dict[str, Any] = dict(options)
    names = rest.keys() & {"update", "tolerance", "function", "runs", "stdin"}
    how = {name: rest.pop(name) for name in names}
    return verdict.check(RunRequest(_words(command), **rest), baseline, **how)


def hunt(command: Place | Sequence[Place] = (), **options: "Unpack[HuntOptions]") -> "Hunt":
    """Seek a seed under which a program fails."""
    from emutrace.tracing.hunt import hunt as hunting

    return hunting.hunt(hunting.HuntRequest(_words(command), **options))


def replay_bundle(
    bundle: Place, qemu: Place | None = None, **options: "Unpack[ReplayOptions]"
) -> "Replay":
    """Trace a bundle's failure again."""
    from contextlib import ExitStack

    from emutrace.tracing.hunt import replay as replaying
    from emutrace.tracing.request import TraceOptions

    with ExitStack() as resources:
        opened = replaying.unbundle(bundle, qemu, resources)
        return replaying.replay(opened, TraceOptions(**options), lambda text: None)


def _words(command: Place | Sequence[Place]) -> tuple[str, ...]:
    words = [command] if isinstance(command, str | os.PathLike) else command
    return tuple(os.fspath(word) for word in words)


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
