"""Recognizes a guest's user code by its bytes, among the files that we know it has.

So names need nothing of the kernel's memory management, and hold across fork, exec and mmap.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from elftools.elf.constants import P_FLAGS

from emutrace.symbols.elf import Elf

PAGE = 4096
MOST_PATCHED_BYTES = PAGE // 16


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


class KnownFiles:
    def __init__(self, files: Iterable[Path], vdso: Path | None) -> None:
        self._files, self._vdso = files, vdso

    def find(self, page: bytes) -> FilePage | None:
        for candidate in self._by_checksum.get(zlib.crc32(page), ()):
            if candidate.read() == page:
                return candidate
        # The kernel fits its vDSO to the processor.
        for candidate, original in self._vdso_pages:
            if differences(page, original) <= MOST_PATCHED_BYTES:
                return candidate
        return None

    @cached_property
    def _by_checksum(self) -> dict[int, list[FilePage]]:
        found = defaultdict(list)
        for path in dict.fromkeys(self._files):
            for place, content in _code_pages(path):
                found[zlib.crc32(content)].append(place)
        return found

    @cached_property
    def _vdso_pages(self) -> list[tuple[FilePage, bytes]]:
        pages = _code_pages(self._vdso) if self._vdso else ()
        return [each for each in pages if PAGE - each[1].count(0) > 2 * MOST_PATCHED_BYTES]


def differences(page: bytes, other: bytes) -> int:
    one, two = (np.frombuffer(each.ljust(PAGE, b"\0"), np.uint8) for each in (page, other))
    return int(np.count_nonzero(one != two))


def _code_pages(path: Path) -> Iterator[tuple[FilePage, bytes]]:
    if elf := Elf.open(path):
        with closing(elf):
            for load in (each for each in elf.loads if each.flags & P_FLAGS.PF_X):
                for offset in range(load.offset // PAGE * PAGE, load.offset + load.size, PAGE):
                    if not (content := elf.read(offset, PAGE)):
                        break
                    yield FilePage(path, offset), content.ljust(PAGE, b"\0")
