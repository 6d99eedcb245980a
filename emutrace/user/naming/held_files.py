"""The very files that guests mapped, whatever has happened to their paths since."""

import os
import time
import zlib
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from emutrace.base.c import FILE_PIECE_BYTES as PIECE
from emutrace.base.c import FileNote, FileStep, Reply
from emutrace.base.text import from_guest
from emutrace.capture.drain import Drain
from emutrace.symbols.elf import Elf
from emutrace.symbols.open_file import OpenFile, descriptor_share

VDSO = "linux-vdso.so.1"
NAMELESS = "[file]"
BLANK = bytes(PIECE)
LATELY_NS, LARGEST_EARLY_COPY = 600 * 10**9, 64 << 20
OPEN_WEIGHT = 1 << 20  # What a file's names and tables are taken to need, in bytes.
LEAST_WEIGHT_TO_TIDY = 256 << 20


class HeldFile:
    """A copy in pieces, of which those with only zeros are left out; or else the open file."""

    def __init__(self, path: str, size: int, source: dict[int, bytes] | OpenFile) -> None:
        self.path, self.size = path.removesuffix(" (deleted)"), size
        self.is_nameless = self.path != path
        self._file = source if isinstance(source, OpenFile) else None
        self._pieces = {} if isinstance(source, OpenFile) else source

    @property
    def identity(self) -> str:
        """Another for each version of each file."""
        return self._file.identity if self._file else f"{self.size:x}-{self.checksum:x}"

    @property
    def is_open(self) -> bool:
        return self._file is not None

    @property
    def was_lost(self) -> bool:
        """Whether someone outside the trace has rewritten it."""
        return self.size > 0 and not self.read(0, 1)

    @property
    def weight(self) -> int:
        return OPEN_WEIGHT + PIECE * len(self._pieces)

    def read(self, offset: int, size: int) -> bytes:
        size = min(size, self.size - offset)
        if offset < 0 or size <= 0:
            return b""
        if self._file:
            return self._file.read(offset, size)
        starts = range(offset - offset % PIECE, offset + size, PIECE)
        whole = b"".join(self._pieces.get(at, BLANK).ljust(PIECE, b"\0") for at in starts)
        return whole[offset % PIECE :][:size]

    def has(self, offset: int, code: bytes) -> bool:
        """Whether these bytes are at this place. It is asked for every new block."""
        at = offset % PIECE
        piece = self._pieces.get(offset - at)
        if piece is None:
            piece = self.read(offset - at, PIECE)
            if self._file:
                self._pieces[offset - at] = piece
        return piece.startswith(code, at) or self.read(offset, len(code)) == code

    @cached_property
    def checksum(self) -> int:
        checksum = 0
        for at in range(0, self.size, 128 * PIECE):
            checksum = zlib.crc32(self.read(at, 128 * PIECE), checksum)
        return checksum

    def copy(self) -> None:
        if self._file and not self.was_lost:
            pieces = ((at, self.read(at, PIECE)) for at in range(0, self.size, PIECE))
            self._pieces = {at: piece for at, piece in pieces if piece != BLANK}
            self._file.close()
            self._file = None

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._pieces, self.size = None, {}, 0


class Mapping(NamedTuple):
    file: HeldFile
    base: int  # The address at which the file's first byte would lie.


class HeldFiles:
    def __init__(self, drain: Drain) -> None:
        self._drain = drain
        self.by_key: dict[int, HeldFile] = {}
        self.all: dict[HeldFile, int] = {}  # With their keys, oldest first.
        self._open: list[HeldFile] = []
        self._arriving: dict[tuple[int, int], dict[int, bytes]] = {}  # By slot and key.
        self._idle: set[HeldFile] = set()
        self._weight_to_tidy = LEAST_WEIGHT_TO_TIDY
        self._lost: list[str] = []
        self.keep_input: Callable[[int, HeldFile], None] = lambda _key, _file: None
        self.hide: Callable[[str], str] = str  # Takes secrets out of a path.

    def on_note(self, step: int, payload: bytes) -> None:
        (note, rest), reply = FileNote.split(payload), Reply.DONE
        if step == FileStep.PIECE:
            self._arriving.setdefault((note.slot, note.key), {})[note.size] = rest
            return
        pieces = self._arriving.pop((note.slot, note.key), {})
        if step == FileStep.SENT:
            self._add(note, HeldFile(_path_of(note, rest), note.size, pieces))
        elif step == FileStep.VDSO:
            image = _as_linked(pieces.get(0, b""), note.inode)
            self._add(note, HeldFile(VDSO, len(image), {0: image}))
        elif step == FileStep.OFFERED:
            try:
                self._open_offered(note, _path_of(note, rest))
            except OSError:
                reply = Reply.SEND
        else:
            for each in self._open:
                if self.all.get(each) == note.key:
                    each.copy()
        if note.tid:
            self._drain.reply(note.slot, reply)

    def to_release(self, mapped: Iterable[HeldFile]) -> set[HeldFile]:
        """Give files that are too many. One goes only when no process had it mapped at two calls,
        since a guest that we told it was held may not have said yet that it maps it."""
        if not self._idle and sum(each.weight for each in self.all) < self._weight_to_tidy:
            return set()
        in_use = set(mapped)
        idle = self.all.keys() - in_use
        going, self._idle = idle & self._idle, set() if self._idle else idle
        for each in self._idle:
            self._drain.forget_file(self.all[each])
        self._weight_to_tidy = LEAST_WEIGHT_TO_TIDY + sum(each.weight for each in in_use)
        return going

    def release(self, files: Collection[HeldFile]) -> None:
        for each in files:
            key = self.all.pop(each)
            if self.by_key.get(key) is each:
                del self.by_key[key]
            self._lost += [each.path] * each.was_lost
            each.close()

    def losses(self) -> list[str]:
        return [
            f"{from_guest(os.fsencode(path))} was overwritten from outside the trace, so it lacks "
            "names or lines: replace such a file by renaming"
            for path in dict.fromkeys(
                self._lost + [each.path for each in self.all if each.was_lost]
            )
        ]

    def _open_offered(self, note: FileNote, path: str) -> None:
        """One that was written lately may soon be again, in a way that we don't see coming."""
        file = OpenFile(link_of(note), note.inode, stays_open=True)
        held = HeldFile(path, file.size, file)
        if file.size <= LARGEST_EARLY_COPY and time.time_ns() - file.modified_ns < LATELY_NS:
            held.copy()
        self._add(note, held)

    def _add(self, note: FileNote, file: HeldFile) -> None:
        file.path = self.hide(file.path)
        if note.is_input:
            self.keep_input(note.key, file)
            return file.close()
        self.by_key[note.key], self.all[file] = file, note.key
        if file.is_open:
            self._open = [*(each for each in self._open if each.is_open), file]
            if len(self._open) > descriptor_share():
                self._open.pop(0).copy()


def told_path(rest_of_note: bytes) -> str:
    return os.fsdecode(rest_of_note.partition(b"\0")[0])


def link_of(note: FileNote) -> Path:
    """In another pid namespace it leads astray, so check the inode."""
    return Path(f"/proc/{note.tid}/fd/{note.descriptor}")


def _path_of(note: FileNote, told: bytes) -> str:
    link = link_of(note)
    with suppress(OSError):
        if note.tid and link.stat().st_ino == note.inode:  # It waits, and may be in another root.
            return str(link.readlink())
    return told_path(told) or NAMELESS


def _as_linked(image: bytes, address: int) -> bytes:
    """QEMU adds the vDSO's address to each address in it, which would differ between processes."""
    if not (elf := Elf.from_bytes(image)):
        return image
    word, order = elf.word, elf.byte_order
    words = (int.from_bytes(image[at : at + word], order) for at in range(0, len(image), word))
    return b"".join(
        (each - address * (0 <= each - address <= len(image))).to_bytes(word, order)
        for each in words
    )
