"""What a reader refuses, so that a small file cannot take much memory. Writers stay within it."""

import struct

DEEPEST_JSON = 32
MOST_SCOPES = 1 << 24
MOST_PARTS = 5  # Of a chunk. Any more are not read.
LARGEST_PART = 1 << 30
LARGEST_GROWTH = 64  # In unpacking.
# On top of that, since a loop packs to nothing, and so do the zeros in a guest's files.
ALLOWANCE = 64 << 20

SKIPPABLE_FRAME, SKIPPABLE_MAGIC = struct.Struct("<II"), 0x184D2A50


def largest_unpacked(packed: int, allowance: int = 0) -> int:
    return allowance + LARGEST_GROWTH * packed


def padding(packed: int, unpacked: int, allowance: int = 0) -> bytes:
    """Give what must follow a zstd frame that has packed too well: one that decoders skip."""
    excess = unpacked - largest_unpacked(packed, allowance)
    size = excess // LARGEST_GROWTH
    return SKIPPABLE_FRAME.pack(SKIPPABLE_MAGIC, size) + bytes(size) if excess > 0 else b""
