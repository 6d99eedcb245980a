"""Reads the number encodings that DWARF, unwind tables and Go's tables share."""

import struct
from typing import Literal

MAX_LEB_BITS = 70


class Cursor:
    """A position in untrusted bytes. Reading past the end raises one of model.DAMAGE."""

    __slots__ = ("at", "data", "order")

    def __init__(self, data: bytes, order: Literal["<", ">"], at: int = 0) -> None:
        self.data, self.order, self.at = data, order, at

    def byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise IndexError("read past the end")
        return self.data[self.at - size : self.at]

    def unsigned(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little" if self.order == "<" else "big")

    def unpack(self, layout: str) -> tuple[int, ...]:
        layout = self.order + layout
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def uleb(self) -> int:
        data, at = self.data, self.at
        value = byte = data[at]
        shift = 7
        while byte > 0x7F:
            if shift > MAX_LEB_BITS:
                raise ValueError("endless number")
            at += 1
            byte = data[at]
            value += (byte - 1) << shift  # The 1 takes away the previous byte's marker bit.
            shift += 7
        self.at = at + 1
        return value

    def sleb(self) -> int:
        start = self.at
        value = self.uleb()
        return value - (1 << 7 * (self.at - start)) if self.data[self.at - 1] & 0x40 else value

    def string(self) -> bytes:
        start, end = self.at, self.data.index(b"\0", self.at)
        self.at = end + 1
        return self.data[start:end]

    def record(self) -> tuple[int, int]:
        """Read the length that leads a DWARF record: where it ends, and the size of its offsets."""
        length, offset_size = self.unsigned(4), 4
        if length == 0xFFFFFFFF:
            length, offset_size = self.unsigned(8), 8
        return self.at + length, offset_size
