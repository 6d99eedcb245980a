"""Tells the plugin which guest memory to copy, so that a syscall can be decoded later."""

import json
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from emutrace.arch import Arch
from emutrace.base.cache import Memos, file_identity


class Capture(NamedTuple):
    argument: int
    size: int  # A CaptureSize.
    limit: int  # No kind of size ever copies more bytes than this.
    length_argument: int = 0
    on_return: bool = False


Key = tuple[int, int, bool]  # A capture's argument, size and on_return.
Memory = Mapping[Key, bytes]


class Withheld(bytes):
    """Stands for bytes that the plugin kept out of the recording."""


def captures(arch: Arch) -> Mapping[int, tuple[Capture, ...]]:
    """Give the captures of each syscall that has any. A guest waits for them, so they are kept."""
    memos = Memos(f"captures/{_version():08x}")
    if not (kept := memos.load(arch.name)):
        from emutrace.syscalls.needs import for_all

        memos.store(arch.name, kept := [json.dumps(for_all(arch)).encode()])
    return {number: tuple(map(Capture._make, rows)) for number, rows in json.loads(kept[0])}


@cache
def _version() -> int:
    return zlib.crc32(repr([*map(file_identity, Path(__file__).parent.glob("*.*"))]).encode())
