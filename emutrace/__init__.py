"""Trace every call and syscall of an unmodified Linux program, on stock QEMU."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from emutrace.errors import EmutraceError

if TYPE_CHECKING:
    from emutrace.recording import Recording

__all__ = ["EmutraceError", "Recording", "open", "run"]

# NumPy is imported on first use, so that `emutrace --help` and `doctor` start quickly.


def open(path: str | os.PathLike[str]) -> "Recording":
    """Open a recording."""
    from emutrace.recording import Recording

    return Recording(path)


def run(
    command: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], **options: Any
) -> "Recording":
    """Trace a program, given alone or with its arguments. The options are those of
    `emutrace.tracing.request.RunRequest`. The guest's exit status is in `Recording.outcome`."""
    from emutrace.tracing.request import RunRequest
    from emutrace.tracing.run import trace

    words = [command] if isinstance(command, str | os.PathLike) else command
    return trace(RunRequest(tuple(os.fspath(word) for word in words), **options)).recording


def __getattr__(name: str) -> object:
    if name != "Recording":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from emutrace.recording import Recording

    return Recording
