"""The NAME of `-o NAME`. One run has it at a time, and the files of the run before are kept."""

import fcntl
import os
import struct
import zlib
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from emutrace.base.output import is_at
from emutrace.base.text import Remark

FLOCK = struct.Struct("hhqqi4x")
OLD = ".old"


class OutputName:
    """It is held by a lock on one byte of its folder. That leaves nothing behind, however we end,
    and is seen by other users and containers."""

    def __init__(self, wanted: Path, resources: ExitStack, remark: Remark, role: str = "") -> None:
        """With a `role`, the name is held only against commands of the same kind."""
        self._resources, self._remark, self._role = resources, remark, role
        self.hold(wanted)

    def file(self, suffix: str) -> Path:
        return Path(f"{self._path}{suffix}")

    @property
    def is_held(self) -> bool:
        """False once the folder has been removed or replaced."""
        return self._folder is None or is_at(self._folder, self.folder)

    def hold(self, wanted: Path) -> None:
        """Take the first free one of NAME, NAME-2 and so on."""
        self._path, self.folder = wanted, Path(os.path.realpath(wanted.parent))
        self._folder: os.stat_result | None = None
        with suppress(OSError, ValueError):  # Writing there fails next, and says why.
            folder = os.open(wanted.parent, os.O_RDONLY | os.O_DIRECTORY)
            self._resources.callback(os.close, folder)
            self._folder = os.fstat(folder)
            names = (f"{wanted.name}-{n}" if n > 1 else wanted.name for n in count(1))
            free = next(each for each in names if _lock(folder, each + self._role))
            self._path = wanted.with_name(free)
        if self._path != wanted:
            self._remark(
                f"another emutrace is writing {wanted}.*, so this one writes {self._path}.*"
            )


def _lock(folder: int, name: str) -> bool:
    """A folder takes only shared locks, so take one and then look for others."""

    def control(command: int, kind: int) -> int:
        request = FLOCK.pack(kind, os.SEEK_SET, zlib.crc32(os.fsencode(name)), 1, 0)
        return int(FLOCK.unpack(fcntl.fcntl(folder, command, request))[0])

    control(fcntl.F_OFD_SETLK, fcntl.F_RDLCK)
    if control(fcntl.F_OFD_GETLK, fcntl.F_WRLCK) == fcntl.F_UNLCK:
        return True
    control(fcntl.F_OFD_SETLK, fcntl.F_UNLCK)
    return False


def old_name(path: Path) -> Path:
    return Path(f"{path.resolve() if path.is_symlink() else path}{OLD}")


def set_aside(path: Path) -> bool:
    """Give a file the ending .old, and say whether there was one."""
    if is_there := path.is_file():
        path.resolve().replace(old_name(path))
    return is_there
