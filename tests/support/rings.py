"""The plugin's writing side of the rings, run by threads of this process."""

import ctypes
import subprocess
from contextlib import contextmanager
from ctypes import c_bool, c_size_t, c_void_p

from tests.support import CHECKOUT

PROCESS_IMAGE = 1  # Of the first process to attach.


def compile_writer(folder):
    sources = (CHECKOUT / "tests/support/ring_writer.c", CHECKOUT / "plugins/stream.c")
    flags = ("-O2", "-shared", "-fPIC", "-pthread", "-D_GNU_SOURCE", f"-I{CHECKOUT / 'plugins'}")
    subprocess.run(
        ["gcc", *flags, "-Wl,-Bsymbolic", *sources, "-o", folder / "writer.so"], check=True
    )
    return folder / "writer.so"


class Writer:
    def __init__(self, library):
        self._library, self._running = ctypes.CDLL(str(library)), {}
        self._library.start_thread.restype = self._library.part_of_arena.restype = c_void_p
        self._library.arena_attach.restype = self._library.has_ended.restype = c_bool

    @contextmanager
    def attached(self, drain):
        assert self._library.arena_attach(drain.status().arena_id, 0)
        try:
            yield self
        finally:
            if self._running:
                drain.detach()
            self.is_done(waits=True)
            self._library.detach()

    def start(self, script):
        """Start a thread that writes these bytes: block ids, events and notes."""
        thread = self._library.start_thread(script, c_size_t(len(script) // 4))
        self._running[thread] = script

    def is_done(self, waits=False):
        for thread in list(self._running):
            if self._library.has_ended(c_void_p(thread), waits):
                del self._running[thread]
        return not self._running

    def parts_in_use(self, threads):
        places = [(0, 0), *((part, slot) for slot in range(threads) for part in (1, 2, 3))]
        size, found = c_size_t(), []
        for place in places:
            address = self._library.part_of_arena(*place, ctypes.byref(size))
            found.append(memoryview((ctypes.c_char * size.value).from_address(address)).cast("B"))
        return found
