"""Trace every call and syscall of an unmodified Linux program, on stock QEMU."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from emutrace.base.errors import EmutraceError
from emutrace.base.output import StrPath

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from emutrace.capture.live import Batch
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
_LAZY = {"Batch": "capture.live", "Recording": "recording"}


def open(path: StrPath, symbols: StrPath | Sequence[StrPath] = ()) -> "Recording":
    """Open a recording. `symbols` are files or folders with names and lines that it lacks."""
    from emutrace.recording import Recording

    return Recording(path, symbols)


def run(command: StrPath | Sequence[StrPath] = (), **options: "Unpack[RunOptions]") -> "Recording":
    """Trace a program, given alone or with its arguments. How it ended is in `outcome`."""
    from emutrace.capture.request import RunRequest
    from emutrace.user.run import trace

    return trace(RunRequest(_words(command), **options)).recording


def vm(command: StrPath | Sequence[StrPath] = (), **options: "Unpack[VmOptions]") -> "Recording":
    """Trace a Linux guest while it runs a program."""
    from emutrace.vm.request import VmRequest
    from emutrace.vm.trace import trace_vm

    return trace_vm(VmRequest(_words(command), **options)).recording


def qemu(command: Sequence[StrPath], **options: "Unpack[QemuOptions]") -> "Recording":
    """Trace a qemu-system command line of your own."""
    from emutrace.vm.own_qemu import trace_qemu
    from emutrace.vm.request import QemuRequest

    if not command:
        raise EmutraceError("give the emulator and its arguments, as a list")
    return trace_qemu(QemuRequest(_words(command), **options)).recording


def diff(*recordings: "Recording | StrPath") -> "Comparison":
    """Compare two or more recordings, given open or by their paths."""
    from emutrace.compare.result import compare

    return compare([open(e) if isinstance(e, str | os.PathLike) else e for e in recordings])


def check(
    command: StrPath | Sequence[StrPath], baseline: StrPath, **options: "Unpack[CheckOptions]"
) -> "Verdict":
    """Hold a program's cost against a baseline."""
    from emutrace.capture.request import RunRequest
    from emutrace.check import verdict

    rest: dict[str, Any] = dict(options)
    names = rest.keys() & {"update", "tolerance", "function", "runs", "stdin"}
    how = {name: rest.pop(name) for name in names}
    return verdict.check(RunRequest(_words(command), **rest), baseline, **how)


def hunt(command: StrPath | Sequence[StrPath] = (), **options: "Unpack[HuntOptions]") -> "Hunt":
    """Seek a seed under which a program fails."""
    from emutrace.hunt import hunt as hunting

    return hunting.hunt(hunting.HuntRequest(_words(command), **options))


def replay_bundle(
    bundle: StrPath, qemu: StrPath | None = None, **options: "Unpack[ReplayOptions]"
) -> "Replay":
    """Trace a bundle's failure again."""
    from contextlib import ExitStack

    from emutrace.capture.request import TraceOptions
    from emutrace.replay import rerun as replaying

    with ExitStack() as resources:
        opened = replaying.unbundle(bundle, qemu, resources)
        return replaying.replay(opened, TraceOptions(**options), lambda text: None)


def _words(command: StrPath | Sequence[StrPath]) -> tuple[str, ...]:
    words = [command] if isinstance(command, str | os.PathLike) else command
    return tuple(os.fspath(word) for word in words)


class _Package(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)

    def __setattr__(self, name: str, value: object) -> None:
        """Importing the folder vm/ would otherwise replace the function vm(), and so on."""
        if name not in __all__ or not isinstance(value, ModuleType):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
