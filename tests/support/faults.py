"""Bringing faults about, and seeing what they leave behind."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import emutrace
from emutrace.base.cache import cache_folder
from tests.support import EMUTRACE

PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


def eventually(condition):
    for _ in range(2400):
        with suppress(emutrace.EmutraceError, KeyError):
            if condition():
                return True
        time.sleep(0.05)
    return False


def segments_made_by(pid):
    rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
    return [row for row in rows if row[4] == str(pid)]


def qemu_of(process):
    (child,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return int(child)


def files(folder="."):
    return sorted(each.name for each in Path(folder).iterdir())


@contextmanager
def started(*arguments):
    """Run the command line. Every QEMU has the segment attached, so none outlasts that."""
    with subprocess.Popen([*EMUTRACE, *arguments], text=True, **PIPES) as process:
        try:
            yield process
        finally:
            process.kill()
    assert eventually(lambda: not segments_made_by(process.pid))


def privately(script, *arguments):
    """Run a script with mounts and System V limits of its own. "$@" is the command line."""
    unshare = ("unshare", *["--map-root-user"] * bool(os.geteuid()), "--mount", "--ipc")
    command = [*unshare, "sh", "-ec", script, "sh", *EMUTRACE, *arguments]
    return subprocess.run(command, input="", capture_output=True, text=True, timeout=280)


def cache_with_downloads(folder):
    """Make a cache that has no snapshot and no tables, but needs no network."""
    folder.mkdir(exist_ok=True)
    for pattern in ("kernel-*", "busybox-*", "qemu-*"):
        for tree in cache_folder().glob(pattern):
            (folder / tree.name).symlink_to(tree)
    return folder
