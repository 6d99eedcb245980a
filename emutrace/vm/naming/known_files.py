"""Recognizes a guest's user code by its bytes, among the files that we know it has.

So names need nothing of the kernel's memory management, and hold across fork, exec and mmap.
"""

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.base.cache import Memos
from emutrace.base.intervals import PAGE
from emutrace.symbols.elf import Elf

MOST_PATCHED_BYTES = PAGE // 16
MOST_TWINS = 64
ROW = np.dtype([("checksum", "<u4"), ("file", "<u4"), ("offset", "<u8")])


class FilePage(NamedTuple):
    path: Path
    offset: int

    def read(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                return file.read(PAGE).ljust(PAGE, b"\0")
        except OSError:
            return b""


class FileSet:
    def __init__(self, files: Sequence[Path], key: str | None = None) -> None:
        """With a key, for files that never change, what was read is kept in the cache."""
        self._files, self._key = files, key or ""

    def find(self, page: bytes) -> list[FilePage]:
        rows = self._rows[self._rows["checksum"] == zlib.crc32(page)][:MOST_TWINS].tolist()
        candidates = (FilePage(self._files[file], offset) for _, file, offset in rows)
        return [each for each in candidates if each.read() == page]

    @cached_property
    def _rows(self) -> NDArray[Any]:
        memos = Memos("pages" if self._key else None)
        rows = np.frombuffer((memos.load(self._key) or [b""])[0], ROW)
        if len(rows) and rows["file"].max() < len(self._files):
            return rows
        found = (
            (zlib.crc32(content), number, place.offset)
            for number, path in enumerate(self._files)
            for place, content in _code_pages(path)
        )
        rows = np.fromiter(found, ROW)
        memos.store(self._key, [rows.tobytes()])
        return rows


class KnownFiles:
    def __init__(self, sets: Sequence[FileSet], vdso: Path | None) -> None:
        self._sets = sets
        pages = _code_pages(vdso) if vdso else ()
        self._vdso = [each for each in pages if PAGE - each[1].count(0) > 2 * MOST_PATCHED_BYTES]

    def find(self, page: bytes) -> list[FilePage]:
        """Several files may have the very same page."""
        given = np.frombuffer(page, np.uint8)
        for candidate, original in self._vdso:  # The kernel fits it to the processor.
            if np.count_nonzero(given != np.frombuffer(original, np.uint8)) <= MOST_PATCHED_BYTES:
                return [candidate]
        return [found for each in self._sets for found in each.find(page)]


def _code_pages(path: Path) -> Iterator[tuple[FilePage, bytes]]:
    if elf := Elf.open(path):
        with elf:
            for load in (each for each in elf.loads if each.is_code):
                for offset in range(load.offset // PAGE * PAGE, load.offset + load.size, PAGE):
                    if not (content := elf.read(offset, PAGE)):
                        break
                    yield FilePage(path, offset), content.ljust(PAGE, b"\0")
