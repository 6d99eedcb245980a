"""Which function, and which source line, is this address of this file?"""

from importlib import import_module
from typing import TYPE_CHECKING

from emutrace.symbols.model import CompiledUnit, Function, Source

__all__ = ["CompiledUnit", "Function", "Image", "PerfMap", "Source", "load_readers"]

if TYPE_CHECKING:
    from emutrace.symbols.image import Image
    from emutrace.symbols.perf_map import PerfMap
else:
    _LAZY = {"Image": "image", "PerfMap": "perf_map"}

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def load_readers() -> None:
    """They load on first use, which takes about as long as QEMU does to start."""
    import_module(f"{__name__}.image")
