"""Keeps what was read from DWARF in the user's cache. It only ever saves time."""

import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress

from emutrace.base.output import cache_folder, keep_if_possible
from emutrace.symbols.cursor import Cursor
from emutrace.symbols.model import DAMAGE

FOLDER = "sources-5"  # Count up when the contents change.


class Cache:
    """Entries are lists of byte strings under a checksum. With no key, nothing is kept."""

    def __init__(self, key: str | None) -> None:
        self._folder = cache_folder() / FOLDER / key if key else None

    def load(self, name: str) -> list[bytes] | None:
        if self._folder:
            with suppress(OSError, *DAMAGE):
                cursor = Cursor((self._folder / name).read_bytes(), "<")
                if cursor.unsigned(4) == zlib.crc32(memoryview(cursor.data)[4:]):
                    return [cursor.take(cursor.unsigned(8)) for _ in range(cursor.byte())]
        return None

    def store(self, name: str, parts: Sequence[bytes]) -> None:
        if self._folder is None:
            return
        body = bytes([len(parts)]) + b"".join(struct.pack("<Q", len(p)) + p for p in parts)
        keep_if_possible(self._folder / name, struct.pack("<I", zlib.crc32(body)) + body)
