"""Which function, and which source line, is this address of this file?"""

from emutrace.symbols.image import Image
from emutrace.symbols.model import Function, Source
from emutrace.symbols.perf_map import PerfMap

__all__ = ["Function", "Image", "PerfMap", "Source"]
