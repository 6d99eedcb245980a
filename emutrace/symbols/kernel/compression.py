"""Undoes the compressions that a kernel's build offers, LZO apart."""

import bz2
import lzma
import zlib
from collections.abc import Callable

MAX_SIZE = 1 << 30
LZ4_LEGACY_MAGIC, LZ4_LEGACY_BLOCK = b"\x02\x21\x4c\x18", 8 << 20


def is_compressed(data: bytes) -> bool:
    return data.startswith(tuple(METHODS))


def decompressed(data: bytes) -> bytes | None:
    """None if the method is unknown or the stream is damaged. Bytes may follow the stream."""
    method = next((method for magic, method in METHODS.items() if data.startswith(magic)), None)
    try:
        return method(data) if method else None
    except (zlib.error, lzma.LZMAError, OSError, RuntimeError, MemoryError):
        return None


def _gzip(data: bytes) -> bytes | None:
    stream = zlib.decompressobj(16 + zlib.MAX_WBITS)
    plain = stream.decompress(data, MAX_SIZE)
    return plain if stream.eof else None


def _bzip2(data: bytes) -> bytes | None:
    stream = bz2.BZ2Decompressor()
    plain = stream.decompress(data, MAX_SIZE)
    return plain if stream.eof else None


def _lzma(data: bytes) -> bytes | None:
    stream = lzma.LZMADecompressor(memlimit=MAX_SIZE)
    plain = stream.decompress(data, MAX_SIZE)
    return plain if stream.eof else None


def _zstd(data: bytes) -> bytes | None:
    import zstandard

    stream, plain = zstandard.ZstdDecompressor().decompressobj(), bytearray()
    piece = 1 << 12  # The library has no limit on output, so it gets little at a time.
    try:
        for at in range(0, len(data), piece):
            plain += stream.decompress(data[at : at + piece])
            if stream.eof or len(plain) > MAX_SIZE:
                break
    except zstandard.ZstdError:
        return None
    return bytes(plain) if stream.eof else None


def _lz4(data: bytes) -> bytes | None:
    import lz4.frame  # type: ignore[import-untyped]

    stream = lz4.frame.LZ4FrameDecompressor()
    plain = bytes(stream.decompress(data, MAX_SIZE))
    return plain if stream.eof else None


def _lz4_legacy(data: bytes) -> bytes | None:
    """Blocks, each behind its length, with no end mark; the build may append the plain size."""
    import lz4.block  # type: ignore[import-untyped]

    plain, at = bytearray(), len(LZ4_LEGACY_MAGIC)
    while at + 4 < len(data) and len(plain) % LZ4_LEGACY_BLOCK == 0:
        start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4], "little")
        if at > len(data) or len(plain) >= MAX_SIZE:
            return None
        try:
            plain += lz4.block.decompress(data[start:at], uncompressed_size=LZ4_LEGACY_BLOCK)
        except lz4.block.LZ4BlockError:
            return None
    return bytes(plain)


METHODS: dict[bytes, Callable[[bytes], bytes | None]] = {
    b"\x1f\x8b\x08": _gzip,
    b"BZh": _bzip2,
    b"\xfd7zXZ\0": _lzma,
    b"\x5d\0\0": _lzma,
    b"\x28\xb5\x2f\xfd": _zstd,
    b"\x04\x22\x4d\x18": _lz4,
    LZ4_LEGACY_MAGIC: _lz4_legacy,
}
