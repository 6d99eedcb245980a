"""What a Linux kernel's file tells about it, and what its memory tells about its modules."""

from emutrace.symbols.kernel.kernel import Kernel
from emutrace.symbols.kernel.modules import LoadedModule, ModuleFinder, Read

__all__ = ["Kernel", "LoadedModule", "ModuleFinder", "Read"]
