"""An image's files as its layers state them, which an ordinary user can't keep on disk."""

import json
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path


class EntryKind(IntEnum):
    """The values are the type bits of `st_mode`."""

    FILE = stat.S_IFREG
    FOLDER = stat.S_IFDIR
    SYMLINK = stat.S_IFLNK
    FIFO = stat.S_IFIFO
    CHARACTER_DEVICE = stat.S_IFCHR
    BLOCK_DEVICE = stat.S_IFBLK


@dataclass(frozen=True, slots=True)
class ImageEntry:
    path: str  # Absolute, and with no link before its last name.
    kind: EntryKind
    mode: int  # The permissions, with the set-id and sticky bits.
    uid: int = 0
    gid: int = 0
    mtime: int = 0
    size: int = 0  # Of a file's contents.
    target: str = ""  # Of a symbolic link.
    major: int = 0
    minor: int = 0
    inode: int = 0  # Counted from 1. Hard links share theirs.
    links: int = 1  # How many entries have this inode.


def write_entries(path: Path, entries: Iterable[ImageEntry]) -> None:
    with path.open("w") as file:
        for entry in entries:
            file.write(json.dumps([getattr(entry, name) for name in ImageEntry.__slots__]) + "\n")


def read_entries(path: Path) -> Iterator[ImageEntry]:
    with path.open() as file:
        for line in file:
            name, kind, *rest = json.loads(line)
            yield ImageEntry(name, EntryKind(kind), *rest)
