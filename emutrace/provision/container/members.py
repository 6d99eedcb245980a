"""Listing a tar archive as Go's archive/tar does, since that decides what Docker accepts."""

import os
import re
import tarfile
from collections.abc import Iterator
from typing import IO, Any

# tarfile takes any format to have the start of a long name where POSIX does. GNU's has the time of
# access there, and the oldest format has nothing.
FALSE_PREFIX = re.compile(
    rb".{257}(?:ustar  \0.{80}([0-7 ]+)\0|(?!ustar).{88}([^\0]{1,155}))", re.S
)


class _TarMember(tarfile.TarInfo):
    def _proc_member(self, tar: Any) -> Any:
        """tarfile's hook for subclasses."""
        if found := FALSE_PREFIX.match(tar.fileobj.latest):
            self.name = self.name.removeprefix(f"{os.fsdecode(found[1] or found[2])}/")
        if self.type == tarfile.XGLTYPE:  # It would apply to all later members; Docker ignores it.
            return self._proc_builtin(tar)  # type: ignore[attr-defined]
        return super()._proc_member(tar)  # type: ignore[misc]

    def _apply_pax_info(self, fields: dict[str, str], *others: Any) -> None:
        """An empty field leaves the header's own."""
        stated = {name: value for name, value in fields.items() if value}
        super()._apply_pax_info(stated, *others)  # type: ignore[misc]


def read_tar(file: IO[bytes]) -> tarfile.TarFile:
    """`file.latest` must be what it last read."""
    return tarfile.TarFile(fileobj=file, tarinfo=_TarMember)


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
