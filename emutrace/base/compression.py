"""Undoes the compressions that a kernel's build offers for it and its modules, LZO apart."""

import bz2
import lzma
import zlib
from collections.abc import Callable
from typing import Any

from emutrace.base import limits

MAX_SIZE = 1 << 30
LZ4_LEGACY_MAGIC, LZ4_LEGACY_BLOCK = b"\x02\x21\x4c\x18", 8 << 20

Split = tuple[bytes, bytes]  # A stream, decompressed, and what follows it.


def room_for(file_size: int) -> int:
    """The most that a kernel's file may grow to."""
    return min(limits.largest_unpacked(file_size, limits.ALLOWANCE), MAX_SIZE)


def is_compressed(data: bytes) -> bool:
    return data.startswith(tuple(METHODS))


def decompressed(data: bytes, most: int) -> bytes | None:
    """None if the method is unknown, or the stream is damaged or too long. Bytes may follow it."""
    return split[0] if (split := split_stream(data, most)) else None


def split_stream(data: bytes, most: int) -> Split | None:
    method = next((method for magic, method in METHODS.items() if data.startswith(magic)), None)
    try:
        split = method(data, most) if method else None
    except (zlib.error, lzma.LZMAError, OSError, RuntimeError, MemoryError):
        return None
    return split if split and len(split[0]) <= most else None  # Some stop only after a block.


def _whole(stream: Any, data: bytes, most: int) -> Split | None:
    plain = bytes(stream.decompress(data, most))
    return (plain, stream.unused_data or b"") if stream.eof else None


def _lzma(data: bytes, most: int) -> Split | None:
    return _whole(lzma.LZMADecompressor(memlimit=MAX_SIZE), data, most)


def _zstd(data: bytes, most: int) -> Split | None:
    import zstandard

    stream, plain = zstandard.ZstdDecompressor().decompressobj(), bytearray()
    piece = 1 << 10  # The library has no limit on output, so it gets little at a time.
    try:
        for at in range(0, len(data), piece):
            plain += stream.decompress(data[at : at + piece])
            if stream.eof or len(plain) > most:
                break
    except zstandard.ZstdError:
        return None
    return (bytes(plain), stream.unused_data + data[at + piece :]) if stream.eof else None


def _lz4(data: bytes, most: int) -> Split | None:
    import lz4.frame  # type: ignore[import-untyped]

    return _whole(lz4.frame.LZ4FrameDecompressor(), data, most)


def _lz4_legacy(data: bytes, most: int) -> Split | None:
    """Blocks, each behind its length, with no end mark; the build may append the plain size."""
    import lz4.block  # type: ignore[import-untyped]

    plain, at = bytearray(), len(LZ4_LEGACY_MAGIC)
    while at + 4 < len(data) and len(plain) % LZ4_LEGACY_BLOCK == 0:
        start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4], "little")
        if at > len(data) or len(plain) >= most:
            return None
        try:
            plain += lz4.block.decompress(data[start:at], uncompressed_size=LZ4_LEGACY_BLOCK)
        except lz4.block.LZ4BlockError:
            return None
    return bytes(plain), data[at:]


METHODS: dict[bytes, Callable[[bytes, int], Split | None]] = {
    b"\x1f\x8b\x08": lambda data, most: _whole(zlib.decompressobj(16 + zlib.MAX_WBITS), data, most),
    b"BZh": lambda data, most: _whole(bz2.BZ2Decompressor(), data, most),
    b"\xfd7zXZ\0": _lzma,
    b"\x5d\0\0": _lzma,
    b"\x28\xb5\x2f\xfd": _zstd,
    b"\x04\x22\x4d\x18": _lz4,
    LZ4_LEGACY_MAGIC: _lz4_legacy,
}
