"""Listing a tar archive as Go's archive/tar does, since that decides what Docker accepts."""

import re
import tarfile
from collections.abc import Iterator
from typing import IO, Any

# Where POSIX has the start of a long name, GNU's format has the time of access.
GNU_WITH_TIMES = re.compile(rb".{257}ustar  \0.{80}([0-7 ]+\0)", re.DOTALL)


class _Member(tarfile.TarInfo):
    def _proc_member(self, tar: Any) -> Any:
        """tarfile's hook for subclasses."""
        if times := GNU_WITH_TIMES.match(tar.fileobj.latest):
            self.name = self.name.removeprefix(f"{times[1][:-1].decode()}/")
        if self.type == tarfile.XGLTYPE:  # It would apply to all later members; Docker ignores it.
            return self._proc_builtin(tar)  # type: ignore[attr-defined]
        return super()._proc_member(tar)  # type: ignore[misc]


def read_tar(file: IO[bytes]) -> tarfile.TarFile:
    """`file.latest` must be what it last read."""
    return tarfile.TarFile(fileobj=file, tarinfo=_Member)


def members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """The archive may end without padding. Whoever reads a member notices if it is cut short."""
    while True:
        try:
            member = tar.next()
        except tarfile.ReadError:
            if tar.fileobj.tell() < tar.offset:
                return
            raise
        if member is None:
            return
        tar.members.clear()  # type: ignore[attr-defined]  # It would keep them all.
        if member.type != tarfile.XGLTYPE:
            yield member
