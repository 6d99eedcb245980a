"""Reads files by descriptor, which outlives the name. A mapping would fault if the file shrank."""

import os
import resource
import stat
from io import FileIO
from pathlib import Path
from weakref import WeakValueDictionary

_in_use: "WeakValueDictionary[int, OpenFile]" = WeakValueDictionary()


def descriptor_share() -> int:
    """Give how many descriptors one kind of file may take."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4


def open_regular(path: Path, inode: int | None = None) -> FileIO:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) or inode not in (None, status.st_ino):
        raise OSError(f"{path} is another file")  # Opening a pipe or a device may block.
    return path.open("rb", buffering=0)


def identity_of(status: os.stat_result) -> str:
    """Another for each version of each file: no program can set the time of the last change."""
    return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


class OpenFile:
    """When too many are open, the oldest gives up its descriptor until it is read again."""

    def __init__(self, path: Path, inode: int | None = None, *, stays_open: bool = False) -> None:
        self._path: Path | None = path
        self._file = open_regular(path, inode)
        self._version = self._present_version()
        _, self.size, self.modified_ns = self._version
        self.identity = identity_of(os.fstat(self._file.fileno()))
        if not stays_open:
            self._take_turn()

    def read(self, offset: int, size: int) -> bytes:
        """Up to size bytes; none once the file was rewritten, since they are another program's."""
        if self._path is None or not 0 <= offset < self.size or size <= 0:
            return b""
        try:
            if self._file.closed:
                self._file = open_regular(self._path)
                self._take_turn()
            data = os.pread(self._file.fileno(), min(size, self.size - offset), offset)
            return data if self._present_version() == self._version else b""
        except OSError:
            return b""

    def close(self) -> None:
        self._path = None
        self._file.close()
        _in_use.pop(id(self), None)

    def _present_version(self) -> tuple[int, int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _take_turn(self) -> None:
        if len(_in_use) >= descriptor_share():
            _in_use.pop(next(iter(_in_use)))._file.close()
        _in_use[id(self)] = self
