"""For showing that a limit holds before the harm is done."""

import mmap
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

PROCESSOR_SECONDS = 30  # Several times what any test needs, and unmoved by other processes.


@contextmanager
def capped(megabytes):
    """Allow this process only so much more address space, and little time."""
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (pages * mmap.PAGESIZE + (megabytes << 20), before[1]))
    signal.signal(signal.SIGPROF, lambda *_: pytest.fail("it took too long"))
    signal.setitimer(signal.ITIMER_PROF, PROCESSOR_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, before)
