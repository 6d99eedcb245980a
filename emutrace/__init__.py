"""Trace every call and syscall of an unmodified Linux program, on stock QEMU."""

import os
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from emutrace.errors import EmutraceError
from emutrace.files import Place

if TYPE_CHECKING:
    from emutrace.analysis.program_events import Event
    from emutrace.checking.verdict import Verdict
    from emutrace.comparison.result import Comparison
    from emutrace.recording import Recording
    from emutrace.tracing.hunt.hunt import Hunt
    from emutrace.tracing.hunt.replay import Replay
    from emutrace.tracing.live import Batch

__all__ = [
    "Batch",
    "EmutraceError",
    "Event",
    "Recording",
    "check",
    "diff",
    "hunt",
    "open",
    "replay_bundle",
    "run",
    "vm",
]

# NumPy is imported on first use, so that `emutrace --help` and `doctor` start quickly.
_LAZY = {"Batch": "tracing.live", "Event": "analysis.program_events", "Recording": "recording"}


def open(path: Place, symbols: Place | Sequence[Place] = ()) -> "Recording":
    """Open a recording. `symbols` are files or folders with names and lines that it lacks."""
    from emutrace.recording import Recording

    return Recording(path, symbols)


def run(
    command: Place | Sequence[Place] = (),
    *,
    on_batch: "Callable[[Batch], object] | None" = None,
    **options: Any,
) -> "Recording":
    """Trace a program, given alone or with its arguments. The options are those of
    `emutrace.tracing.request.RunRequest`. The guest's exit status is in `Recording.outcome`.
    `on_batch` is told what the guest does while it runs."""
    from emutrace.tracing.request import RunRequest
    from emutrace.tracing.run import trace

    return trace(RunRequest(_words(command), on_batch=on_batch, **options)).recording


def vm(
    command: Place | Sequence[Place] = (),
    *,
    on_batch: "Callable[[Batch], object] | None" = None,
    **options: Any,
) -> "Recording":
    """Trace a Linux guest while it runs a program. The options are those of
    `emutrace.tracing.machine.request.VmRequest`."""
    from emutrace.tracing.machine.request import VmRequest
    from emutrace.tracing.machine.vm import trace_vm

    return trace_vm(VmRequest(_words(command), on_batch=on_batch, **options)).recording


def diff(*recordings: "Recording | Place") -> "Comparison":
    """Compare two or more recordings, given open or by their paths."""
    from emutrace.comparison.result import compare

    return compare([open(e) if isinstance(e, str | os.PathLike) else e for e in recordings])


def check(command: Place | Sequence[Place], baseline: Place, **options: Any) -> "Verdict":
    """Hold a program's cost against a baseline. The options are `update`, `tolerance`, `function`,
    `runs` and `stdin`, and those of `run`."""
    from emutrace.checking import verdict
    from emutrace.tracing.request import RunRequest

    names = options.keys() & {"update", "tolerance", "function", "runs", "stdin"}
    how = {name: options.pop(name) for name in names}
    return verdict.check(RunRequest(_words(command), **options), baseline, **how)


def hunt(command: Place | Sequence[Place] = (), **options: Any) -> "Hunt":
    """Seek a seed under which a program fails. The options are those of
    `emutrace.tracing.hunt.hunt.HuntRequest`."""
    from emutrace.tracing.hunt import hunt as hunting

    return hunting.hunt(hunting.HuntRequest(_words(command), **options))


def replay_bundle(bundle: Place, qemu: Place | None = None, **options: Any) -> "Replay":
    """Trace a bundle's failure again. The options are `output`, `mem` and `export`."""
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
