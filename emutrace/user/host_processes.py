"""Guests' processes as the host sees them, through /proc."""

import os
import re
import signal
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

STATE, PARENT, STARTED = 0, 1, 19  # In /proc/PID/stat, after the name.
PROC = Path("/proc")


class HostProcess(NamedTuple):
    """The time at which it started tells it from a later one with its pid."""

    pid: int
    started: bytes | None
    proc: Path = PROC  # Where its pid holds.

    @classmethod
    def of(cls, pid: int, proc: Path = PROC) -> "HostProcess":
        return cls(pid, fields[STARTED] if (fields := _fields(pid, proc)) else None, proc)

    @property
    def is_running(self) -> bool:
        """Its first thread is a zombie for a moment, if another one execs."""
        fields = _fields(self.pid, self.proc)
        is_same = bool(fields) and fields[STARTED] == self.started
        return is_same and (fields[STATE] not in b"ZX" or len(_threads(self.pid, self.proc)) > 1)


def is_running(pid: int) -> bool:
    fields = _fields(pid)
    return bool(fields) and fields[STATE] not in b"ZX"


def parent_of(pid: int) -> int | None:
    return int(fields[PARENT]) if (fields := _fields(pid)) else None


def effective_user(pid: int) -> int | None:
    with suppress(OSError):
        if found := re.search(rb"\nUid:\t\d+\t(\d+)", Path(f"/proc/{pid}/status").read_bytes()):
            return int(found[1])
    return None


def holder_of_socket(likely: int, descriptor: int, inode: int) -> int:
    """Find a process that may know itself by another pid, in a namespace of its own; or give 0."""

    def holds(pid: int) -> bool | None:
        try:
            return str(Path(f"/proc/{pid}/fd/{descriptor}").readlink()) == f"socket:[{inode}]"
        except OSError as error:
            return None if isinstance(error, PermissionError) else False

    if verdict := holds(likely):
        return likely
    # In a container, even root may not look at another user's descriptors.
    return next(filter(holds, reversed(all_pids())), likely if verdict is None else 0)


def users_of(shared_memory_id: int, suspects: Collection[int]) -> Iterator[int]:
    """Give the other processes that have attached this segment.

    In another IPC namespace a stranger's segment may have its id, so there only suspects count.
    """
    for pid in all_pids():
        with suppress(OSError):
            for thread in _threads(pid) if pid != os.getpid() else ():
                if maps := (thread / "maps").read_bytes():  # Empty once a thread has exited.
                    is_near = pid in suspects or (thread / "ns/ipc").samefile("/proc/self/ns/ipc")
                    if is_near and re.search(rb" %d +/SYSV0+ " % shared_memory_id, maps):
                        yield pid
                    break


def kill_trees(roots: Iterable[int]) -> None:
    doomed = list(dict.fromkeys(roots))
    parents = {pid: parent_of(pid) for pid in all_pids()}
    for each in doomed:
        doomed += [pid for pid, parent in parents.items() if parent == each and pid not in doomed]
    for pid in doomed:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]  # noqa: PTH208


def _threads(pid: int, proc: Path = PROC) -> list[Path]:
    try:
        return list(Path(f"{proc}/{pid}/task").iterdir())
    except OSError:
        return []


def _fields(pid: int, proc: Path = PROC) -> list[bytes]:
    try:
        return Path(f"{proc}/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
    except OSError:
        return []
