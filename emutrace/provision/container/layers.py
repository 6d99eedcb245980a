"""Reading a layer into a list of changes, with each file's contents in a numbered scratch file."""

import os
import posixpath
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, cast

from emutrace.provision import links
from emutrace.provision.container import limits
from emutrace.provision.container.entries import EntryKind, ImageEntry
from emutrace.provision.container.limits import damaged, require_at_most
from emutrace.provision.container.members import members, read_tar
from emutrace.provision.container.streams import (
    CHUNK,
    HashingReader,
    decompressed,
    reporting_damage,
)
from emutrace.provision.container.tree import WHITEOUT, Inode, LayerChange

KINDS = {
    **dict.fromkeys(tarfile.REGULAR_TYPES, EntryKind.FILE),
    tarfile.DIRTYPE: EntryKind.FOLDER,
    tarfile.SYMTYPE: EntryKind.SYMLINK,
    tarfile.FIFOTYPE: EntryKind.FIFO,
    tarfile.CHRTYPE: EntryKind.CHARACTER_DEVICE,
    tarfile.BLKTYPE: EntryKind.BLOCK_DEVICE,
}
LARGEST_NUMBER = 2**32 - 1  # For owners, times and devices, in Linux and in cpio.


class LayerReader:
    def __init__(self, spool: Path, count_entry: Callable[[], None]) -> None:
        self._spool, self._count_entry = spool, count_entry
        self._files = self._bytes = 0

    def read(self, stored: HashingReader, digest: str, what: str) -> list[LayerChange]:
        """`digest` is that of the layer once it is decompressed."""
        with reporting_damage(what):
            plain = HashingReader(decompressed(stored), digest)
            changes = list(self._changes(plain)) if plain.peek(1) else []
            plain.verify(what)
            stored.verify(what)
        return changes

    def _changes(self, plain: HashingReader) -> Iterator[LayerChange]:
        tar = read_tar(cast(IO[bytes], plain))
        aside: dict[str, Inode] = {}
        for member in members(tar):
            self._count_entry()
            _require_sound(member)
            path = links.normalize(member.name)
            folder, name = posixpath.split(path)
            if f"/{WHITEOUT}" in folder:  # AUFS left its bookkeeping in old images.
                if member.isreg():
                    aside[path] = self._node(path, tar, member)
            elif name.startswith(WHITEOUT):
                yield LayerChange(path)
            elif member.islnk():
                source = links.normalize(member.linkname)
                yield LayerChange(path, aside.get(source), source)
            else:
                yield LayerChange(path, self._node(path, tar, member))
        # tarfile takes a bad header for the end, and so it does one block of zeros.
        if any(plain.latest) or any(plain.read(tarfile.BLOCKSIZE)):
            raise tarfile.ReadError("bad tar header")

    def _node(self, path: str, tar: tarfile.TarFile, member: tarfile.TarInfo) -> Inode:
        source = tar.extractfile(member) if member.isreg() else None
        if source is None:
            return Inode(_entry(path, member))
        self._files, self._bytes = self._files + 1, self._bytes + member.size
        require_at_most(self._bytes, limits.MAX_BYTES, "bytes in its files")
        with source, (self._spool / str(self._files)).open("wb") as file:
            shutil.copyfileobj(source, file, CHUNK)
        return Inode(_entry(path, member), self._files)


def _require_sound(member: tarfile.TarInfo) -> None:
    for name in map(os.fsencode, (member.name, member.linkname)):
        require_at_most(len(name), limits.MAX_PATH_BYTES, "bytes in one path")
        if b"\0" in name:
            raise damaged(f"{member.name} has a null byte in its name or target")
    numbers = (member.uid, member.gid, *_device(member))
    if member.size < 0 or not all(0 <= number <= LARGEST_NUMBER for number in numbers):
        raise damaged(f"{member.name} has an impossible size, owner or device number")
    if member.issym() and not member.linkname:
        raise damaged(f"{member.name} is a symbolic link with no target")
    if member.type not in KINDS and not member.islnk():
        raise damaged(f"{member.name} is of an unknown type")


def _device(member: tarfile.TarInfo) -> tuple[int, int]:
    return (member.devmajor, member.devminor) if member.ischr() or member.isblk() else (0, 0)


def _entry(path: str, member: tarfile.TarInfo) -> ImageEntry:
    major, minor = _device(member)
    return ImageEntry(
        path=path,
        kind=KINDS[member.type],
        mode=stat.S_IMODE(member.mode),
        uid=member.uid,
        gid=member.gid,
        mtime=min(max(int(member.mtime), 0), LARGEST_NUMBER),
        size=member.size if member.isreg() else 0,
        target=member.linkname if member.issym() else "",
        major=major,
        minor=minor,
    )
