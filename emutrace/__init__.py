"""Trace every call and syscall of an unmodified Linux program, on stock QEMU."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from emutrace.base.errors import EmutraceError

if TYPE_CHECKING:
    from emutrace.api import (
        Batch,
        Recording,
        check,
        diff,
        hunt,
        open,
        qemu,
        record,
        replay_bundle,
        run,
        vm,
    )

__all__ = [
    "Batch",
    "EmutraceError",
    "Recording",
    "check",
    "diff",
    "hunt",
    "open",
    "qemu",
    "record",
    "replay_bundle",
    "run",
    "vm",
]


class _Package(ModuleType):
    def __getattr__(self, name: str) -> object:
        """The API is imported on first use, so that the command line starts quickly."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("emutrace.api"), name)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *__all__})

    def __setattr__(self, name: str, value: object) -> None:
        """Importing the folder vm/ would otherwise replace the function vm(), and so on."""
        if name not in __all__ or not isinstance(value, ModuleType):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
