"""What a reader refuses, so that a small file cannot cost much. Writers stay within it."""

import math
import struct

DEEPEST_JSON = 32
MOST_PROCESS_IMAGES = 1 << 24
MOST_PARTS = 5  # Of a chunk. Any more are not read.
LARGEST_PART = 1 << 30
LARGEST_GROWTH = 64  # In unpacking.
# On top of that, since a loop packs to nothing, and so do the zeros in a guest's files.
ALLOWANCE = 64 << 20
# A recording has that allowance for each chunk, so this bounds their sum, and with it a playback.
STEEPEST_GROWTH = 1024
LONGEST_TIMEOUT = 86_400  # In seconds, for the run that a bundle holds.

SKIPPABLE_FRAME, SKIPPABLE_MAGIC = struct.Struct("<II"), 0x184D2A50


def largest_unpacked(packed: int, allowance: int = 0) -> int:
    return allowance + LARGEST_GROWTH * packed


def most_effort(file_size: int) -> int:
    """Of one playback; see Engine.effort. Each switch of stacks takes some bytes of a true file."""
    return (1 << 32) + (file_size << 16)


def least_packed(unpacked: int, allowance: int = 0) -> int:
    return math.ceil((unpacked - allowance) / LARGEST_GROWTH)


def least_packed_part(unpacked: int, allowance: int) -> int:
    return max(least_packed(unpacked, allowance), math.ceil(unpacked / STEEPEST_GROWTH))


def padding(packed: int, least: int) -> bytes:
    """Give what must follow a zstd frame that has packed too well: one that decoders skip."""
    size = least - packed
    return SKIPPABLE_FRAME.pack(SKIPPABLE_MAGIC, size) + bytes(size) if size > 0 else b""
