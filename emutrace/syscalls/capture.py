"""Tells the plugin which guest memory to copy, so that a syscall can be decoded later."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from emutrace.arch import Arch
from emutrace.base.c import CaptureSize
from emutrace.syscalls.tables import names, rows


class Capture(NamedTuple):
    argument: int
    size: CaptureSize
    limit: int  # No kind of size ever copies more bytes than this.
    length_argument: int = 0
    on_return: bool = False


Key = tuple[int, CaptureSize, bool]  # A capture's argument, size and on_return.
Memory = Mapping[Key, bytes]


class Withheld(bytes):
    """Stands for bytes that the plugin kept out of the recording."""


def captures(arch: Arch) -> Mapping[int, tuple[Capture, ...]]:
    """Give the captures of each syscall that has any.

    They follow from the signatures, but are read ready-made because a guest waits for them.
    """
    listed = {name: cell for name, guests, cell in rows("captures") if arch.name in guests.split()}
    return {number: _parse(listed[name]) for number, name in names(arch).items() if name in listed}


@cache
def _parse(cell: str) -> tuple[Capture, ...]:
    return tuple(
        Capture(int(argument), CaptureSize[size], int(limit), int(length), moment == "return")
        for argument, size, limit, length, moment in map(str.split, cell.split(","))
    )
