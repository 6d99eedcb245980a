"""One fuzzer's process. A failure in Python is saved, once for each place, and it goes on."""

import contextlib
import importlib
import os
import pkgutil
import random
import sys
import traceback
import warnings
import zlib
from pathlib import Path

import atheris
import numpy as np

from emutrace.base import native
from emutrace.base.errors import EmutraceError
from tests.fuzz import target_named

LARGEST_GUARDED = 1 << 22  # Guarding takes time for every byte, used or not.


def guard_buffers():
    """The sanitizer knows nothing of the bounds of mapped memory."""
    from emutrace.format import chunks

    mapped = chunks.Buffers.get

    def get(self, name, size):
        if size > LARGEST_GUARDED:
            return mapped(self, name, size)
        return memoryview(np.empty(size + chunks.SLACK, np.uint8))[:size]

    chunks.Buffers.get = get


def watch(packages):
    """Have the fuzzer follow the branches of all that these modules and packages define."""
    names = list(packages)
    for name in packages:
        paths = getattr(importlib.import_module(name), "__path__", ())
        names += (each.name for each in pkgutil.walk_packages(paths, f"{name}."))
    for module in map(importlib.import_module, names):
        own = [v for v in vars(module).values() if getattr(v, "__module__", "") == module.__name__]
        members = [m for each in own if isinstance(each, type) for m in vars(each).values()]
        for each in (*own, *members):
            for wrapper in ("__wrapped__", "__func__", "func", "fget"):
                each = getattr(each, wrapper, each)
            if getattr(getattr(each, "__code__", None), "co_filename", "") == module.__file__:
                atheris.instrument_func(each)


def save_finding(stem, data, error):
    frames = traceback.extract_tb(error.__traceback__)
    ours = [each for each in frames if "/site-packages/" not in each.filename]
    last = next((each for each in reversed(ours) if "/emutrace/" in each.filename), ours[-1])
    place = f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"
    path = Path(f"{stem}-{zlib.crc32(place.encode()):08x}.input")
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        report = "".join(traceback.format_exception(error))
        path.with_suffix(".txt").write_text(f"{place}\n{report}", errors="backslashreplace")


def main(name, guide, library, findings, *options):
    native.LIBRARY = Path(library)
    del os.environ["LD_PRELOAD"]
    os.RTLD_DEEPBIND = 0  # Capstone asks for it, and the sanitizer refuses it.
    guard_buffers()
    target = target_named(name)
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's, of an overflow.
    if guide == "once":
        with contextlib.suppress(EmutraceError):
            target.check(Path(options[-1]).read_bytes())
        return
    if guide == "all":
        watch(target.WATCHED)

    @atheris.instrument_func
    def check(data):
        try:
            target.check(data)
        except EmutraceError:
            pass
        except Exception as error:
            save_finding(f"{findings}/{name}", data, error)

    def mutate(data, most, seed):
        return target.mutate(data, random.Random(seed))[:most]

    custom = {"custom_mutator": mutate} if hasattr(target, "mutate") else {}
    atheris.Setup([name, f"-max_len={target.LONGEST}", *options], check, **custom)
    atheris.Fuzz()


main(*sys.argv[1:])
