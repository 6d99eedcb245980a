"""Which function, and which source line, is this address of this file?"""

from importlib import import_module
from typing import TYPE_CHECKING

from emutrace.symbols.model import CompiledUnit, FunctionSymbol, Source

__all__ = ["CompiledUnit", "FunctionSymbol", "Image", "Source", "load_readers"]

if TYPE_CHECKING:
    from emutrace.symbols.image import Image
else:

    def __getattr__(name: str) -> object:
        if name != "Image":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.image").Image


def load_readers() -> None:
    """They load on first use, which takes about as long as QEMU does to start."""
    import_module(f"{__name__}.image")
