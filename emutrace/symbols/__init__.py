"""Which function, and which source line, is this address of this file?"""

from emutrace.symbols.image import Image
from emutrace.symbols.model import CompiledUnit, Function, Source
from emutrace.symbols.perf_map import PerfMap

__all__ = ["CompiledUnit", "Function", "Image", "PerfMap", "Source"]
