"""Writing cpio archives in the "newc" format that Linux and busybox unpack.

The same names, modes and contents give the same bytes: a guest's run depends on every one of them.
"""

import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from emutrace.base.errors import EmutraceError

MAX_FILE_BYTES = 0xFFFFFFFF  # A header's fields have eight hexadecimal digits.
MTIME = 1577836800  # The start of 2020, which is where a guest's clock starts.
MAGIC, MAGIC_WITH_SUMS = b"070701", b"070702"
HEADER_BYTES, TRAILER_BYTES = 110, 124
PIECE_BYTES = 1 << 20


@dataclass(frozen=True)
class Entry:
    """Anything but its name. The functions below make each kind."""

    mode: int  # With the kind, as in st_mode.
    content: bytes | Path = b""
    size: int = 0
    device: tuple[int, int] = (0, 0)
    owner: tuple[int, int] = (0, 0)
    mtime: int = MTIME
    # Hard links share an inode's number, and give their count. Only the last has the content.
    inode: int | None = None
    links: int = 1

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def link_target(self) -> str | None:
        if stat.S_ISLNK(self.mode) and isinstance(self.content, bytes):
            return os.fsdecode(self.content)
        return None


def regular_file(content: bytes | Path, permissions: int = 0o644) -> Entry:
    """A host file is measured now, and read only when the archive is written."""
    size = len(content) if isinstance(content, bytes) else content.stat().st_size
    if size > MAX_FILE_BYTES:
        name = content if isinstance(content, Path) else "a file"
        raise EmutraceError(f"{name} has 4 GiB or more, too much for one file in a guest: split it")
    return Entry(stat.S_IFREG | permissions, content, size)


def folder(permissions: int = 0o755) -> Entry:
    return Entry(stat.S_IFDIR | permissions)


def symlink(target: str) -> Entry:
    raw = os.fsencode(target)
    return Entry(stat.S_IFLNK | 0o777, raw, len(raw))


def character_device(major: int, minor: int, permissions: int = 0o666) -> Entry:
    return Entry(stat.S_IFCHR | permissions, device=(major, minor))


def write_archive(file: IO[bytes], entries: Mapping[str, Entry]) -> None:
    """Write the entries, keyed by absolute path, and the folders that lead to them."""
    for header, entry in _members(entries):
        file.write(header)
        if isinstance(entry.content, bytes):
            file.write(entry.content)
        else:
            for piece in _pieces(entry.content, entry.size):
                file.write(piece)
        file.write(_padding(entry.size))


def archive_size(entries: Mapping[str, Entry]) -> int:
    """Count the bytes that `write_archive` writes."""
    members = _members(entries)
    return sum(len(header) + entry.size + len(_padding(entry.size)) for header, entry in members)


class Member(NamedTuple):
    """An entry of an archive that was read, with its places there."""

    name: str
    mode: int
    header: int
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size + len(_padding(self.size))


def members_in(archive: IO[bytes]) -> Iterator[Member]:
    """Go on past trailers, and stop at anything that is no entry."""
    at = archive.tell()
    while (header := archive.read(HEADER_BYTES)).startswith((MAGIC, MAGIC_WITH_SUMS)):
        try:
            mode, size, name_size = (int(header[each : each + 8], 16) for each in (14, 54, 94))
        except ValueError:
            return
        if size < 0 or not 0 < name_size <= 1 << 16:
            return
        name = archive.read(name_size + len(_padding(HEADER_BYTES + name_size)))
        member = Member(os.fsdecode(name.partition(b"\0")[0]), mode, at, archive.tell(), size)
        yield member
        at = archive.seek(member.end)


def _members(entries: Mapping[str, Entry]) -> Iterator[tuple[bytes, Entry]]:
    complete = {PurePosixPath(name).parts[1:]: entry for name, entry in entries.items()}
    for name in entries:
        parts = PurePosixPath(name).parts
        if len(parts) < 2 or parts[0] != "/" or ".." in parts:
            raise ValueError(f"{name!r} is no plain absolute path")
        for depth in range(2, len(parts)):
            if not complete.setdefault(parts[1:depth], folder()).is_folder:
                raise ValueError(f"{name} is inside something that is no folder")
    for inode, parts in enumerate(sorted(complete), start=1):
        yield _header(os.fsencode("/".join(parts)), inode, complete[parts]), complete[parts]
    yield _header(b"TRAILER!!!", 0, Entry(0)), Entry(0)


def _header(name: bytes, inode: int, entry: Entry) -> bytes:
    host_device, checksum = (0, 0), 0
    facts = (entry.mode, *entry.owner, entry.links, entry.mtime, entry.size)
    fields = (entry.inode or inode, *facts, *host_device, *entry.device)
    numbers = b"".join(b"%08X" % number for number in (*fields, len(name) + 1, checksum))
    header = MAGIC + numbers + name + b"\0"
    return header + _padding(len(header))


def _padding(size: int) -> bytes:
    return bytes(-size % 4)


def _pieces(path: Path, size: int) -> Iterator[bytes]:
    try:
        with path.open("rb") as source:
            while size and (piece := source.read(min(size, PIECE_BYTES))):
                size -= len(piece)
                yield piece
            if size or source.read(1):
                raise EmutraceError(f"{path} changed while it was copied: give a copy of it")
    except OSError as error:
        raise EmutraceError(
            f"{path} can't be read ({error.strerror}): check the path and its permissions"
        ) from None
