"""Finds processes outside the run that can change what it has mapped shared."""

import os
import re
import stat
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from emutrace.base.text import from_guest
from emutrace.user import host_processes

SETTLED_SECONDS = 3600  # As in the plugin.
LEAST_PAUSE_SECONDS, TIME_SHARE = 0.02, 50  # Searches take one part in so many of the time.
SYSTEM_V = "/SYSV"
SHARED_MAPPING = re.compile(rb" .w.s \w+ \S+ (\d+) +(.*)")  # If it is writable.


class Outsiders:
    """One that comes and goes between two searches is missed, and so is another user's."""

    def __init__(self, arena_id: int) -> None:
        self._arena = (arena_id, SYSTEM_V)
        self._shared: dict[tuple[int, str], str] = {}  # Paths, by inode and name.
        self._settled: dict[str, int] = {}  # Inodes, by path.
        self._due = 0.0

    def add(self, inode: int, path: str, is_settled: bool) -> None:
        """A settled file is old and only read, so that its date shows any write."""
        if is_settled:
            self._settled[path] = inode
        else:
            self._shared[_key(inode, path)] = path.removesuffix(" (deleted)")

    def search(self, own_pids: Container[int], is_last: bool) -> Iterator[str]:
        """Say what is new, if a search is due."""
        began = time.monotonic()
        if began < self._due and not is_last:
            return
        for path, inode in list(self._settled.items()):
            with suppress(OSError):
                file = Path(path).stat()
                if file.st_ino == inode and time.time() - file.st_mtime < SETTLED_SECONDS:
                    del self._settled[path]
                    yield f"what was written to {_shown(path)} while it was mapped"
        for pid in host_processes.all_pids() if self._shared else ():
            with suppress(OSError):
                for key in () if pid in own_pids else self._writable_by(pid) & self._shared.keys():
                    name = from_guest(Path(f"/proc/{pid}/comm").read_bytes()).strip()
                    path = self._shared.pop(key)
                    what = f"System V segment {key[0]}" if key[1] == SYSTEM_V else _shown(path)
                    yield f"what process {pid} ({name}), outside the run, writes to {what}"
        if self._shared or self._settled:
            self._due = began + max(LEAST_PAUSE_SECONDS, TIME_SHARE * (time.monotonic() - began))

    def _writable_by(self, pid: int) -> set[tuple[int, str]]:
        mappings = SHARED_MAPPING.findall(Path(f"/proc/{pid}/maps").read_bytes())
        found = {_key(int(inode), os.fsdecode(path)) for inode, path in mappings}
        if self._arena in found and pid != os.getpid():
            return set()
        if not Path(f"/proc/{pid}/ns/ipc").samefile("/proc/self/ns/ipc"):
            found = {each for each in found if each[1] != SYSTEM_V}
        if os.getpid() in (pid, host_processes.parent_of(pid)):  # We only pass descriptors on.
            return found
        names = {name for _, name in self._shared}
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                _, name = _key(0, str(link.readlink()))
                if name in names and link.lstat().st_mode & stat.S_IWUSR:
                    found.add((link.stat().st_ino, name))
        return found


def _key(inode: int, path: str) -> tuple[int, str]:
    """Overlays give one file several devices, and another root gives it another folder."""
    is_segment = path.startswith(SYSTEM_V)
    return inode, SYSTEM_V if is_segment else PurePosixPath(path.removesuffix(" (deleted)")).name


def _shown(path: str) -> str:
    return from_guest(os.fsencode(path))
