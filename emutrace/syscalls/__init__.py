"""Linux syscalls: their names, what the plugin must capture for each, and how to decode that."""

from importlib import import_module
from typing import TYPE_CHECKING

from emutrace.syscalls.capture import Capture, captures
from emutrace.syscalls.tables import name, names

# The calls by which a guest can send us a message: each looks for a file, and does nothing else.
LOOK_UPS = {"stat", "stat64", "newfstatat", "fstatat64", "statx"}
LOOK_UPS |= {"access", "faccessat", "faccessat2"}

__all__ = ["LOOK_UPS", "Capture", "Decoded", "captures", "decode", "name", "names", "select"]

if TYPE_CHECKING:
    from emutrace.syscalls.decoding import Decoded, decode
    from emutrace.syscalls.selection import select
else:
    # Starting a guest needs none of these, so they load on first use.
    _LAZY = {"Decoded": "decoding", "decode": "decoding", "select": "selection"}

    def __getattr__(attribute: str) -> object:
        if attribute not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")
        globals()[attribute] = getattr(import_module(f"{__name__}.{_LAZY[attribute]}"), attribute)
        return globals()[attribute]
