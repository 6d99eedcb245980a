"""A kernel's whole file, with its wrappings, ELF and DWARF, as a bundle may bring it."""

import gzip
import shutil
from contextlib import closing
from pathlib import Path

from emutrace.base.cache import cache_folder
from emutrace.symbols.kernel import Kernel, ModuleFinder
from tests.symbols.kernel.made_up import COMPRESSORS, bzimage, image, vmlinux, zboot

WATCHED, LONGEST = ("emutrace.symbols",), 1 << 17


def live_seeds(folder):
    yield vmlinux(folder, "-gbtf", "-Wl,-n").read_bytes()


def seeds(folder):
    yield image()
    yield zboot(gzip.compress(image(), mtime=0))
    for flag in ("-gdwarf-4", "-gdwarf-5"):
        yield (elf := vmlinux(folder, flag, "-Wl,-n").read_bytes())
    yield from (bzimage(compress(elf)) for compress in COMPRESSORS.values())


def check(data):
    shutil.rmtree(cache_folder(), ignore_errors=True)
    Path("kernel").write_bytes(data)
    with closing(Kernel.open(Path("kernel"))) as kernel:
        start = kernel.text[0]
        assert kernel.function_at(start)[1] > start
        kernel.functions_starting("s"), kernel.sources([start]), kernel.slide_of(start, bytes(16))
        kernel.offset_of("task_struct", "usage.counter"), kernel.enumerators("state")
        list(kernel.variables()), kernel.vdso()
        ModuleFinder(kernel, 0).at(start, lambda address, size: data[:size].ljust(size, b"\0"))
        kernel.bootable()
