"""The files of a saved image, whether they are in a folder or in a tar archive."""

import io
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Protocol

from emutrace.provision import links
from emutrace.provision.container import limits
from emutrace.provision.container.limits import BadImage, damaged, require_at_most
from emutrace.provision.container.members import members, read_tar
from emutrace.provision.container.streams import BoundedReader, reporting_damage


class ImageArchive(Protocol):
    def has(self, name: str) -> bool: ...

    def open(self, name: str) -> IO[bytes]: ...


def _missing(name: str) -> BadImage:
    return damaged(f"it lacks {name}")


class FolderArchive:
    def __init__(self, path: Path) -> None:
        self._path = path

    def has(self, name: str) -> bool:
        return links.resolve_under(self._path, name).is_file()

    def open(self, name: str) -> IO[bytes]:
        if not self.has(name):
            raise _missing(name)
        return links.resolve_under(self._path, name).open("rb")


class TarArchive:
    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self._members: dict[str, tarfile.TarInfo] = {}
        for count, member in enumerate(members(tar), 1):
            require_at_most(count, limits.MAX_ARCHIVE_MEMBERS, "files in its archive")
            self._members[links.normalize(member.name)] = member

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def open(self, name: str) -> IO[bytes]:
        member = self._find(name)
        file = self._tar.extractfile(member) if member else None
        if file is None:
            raise _missing(name)
        return file

    def _find(self, name: str) -> tarfile.TarInfo | None:
        member = self._members.get(links.resolve(name, self._read_link))
        return member if member and member.isreg() else None

    def _read_link(self, path: str) -> str | None:
        """`docker save` writes a repeated layer as a link."""
        member = self._members.get(path)
        if member and member.islnk():
            return posixpath.join("/", member.linkname)
        return member.linkname if member and member.issym() else None


@contextmanager
def open_tar(file: IO[bytes]) -> Iterator[TarArchive]:
    """Read a plain tar file that can seek."""
    file.seek(0)
    with BoundedReader(io.FileIO(file.fileno(), closefd=False)) as bounded:
        bounded.seek(0)
        with reporting_damage("its tar archive"):
            tar = TarArchive(read_tar(bounded))
        yield tar
