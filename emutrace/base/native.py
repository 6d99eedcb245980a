"""Where the parts are that are not Python: the plugin, the per-event loops, and a VM's init."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
PLUGIN = PACKAGE / "tcg_trace.so"
LIBRARY = PACKAGE / "libemutrace.so"
IMAGES = PACKAGE / "images"  # In a checkout, a link to the folder at its top.


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(LIBRARY), use_errno=True)


def function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """Bind one function of the library. Calls release the interpreter lock."""
    bound = _library()[name]
    bound.restype = result
    bound.argtypes = arguments
    return bound
