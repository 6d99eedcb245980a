"""Reading archives and layers in one pass: decompressed, bounded and checked against a digest."""

import bz2
import gzip
import hashlib
import io
import lzma
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Protocol, cast

import zstandard

from emutrace.provision.container import limits
from emutrace.provision.container.limits import damaged, require_at_most

CHUNK = 1 << 20
DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
MAGIC_BYTES = 10
GZIP = re.compile(rb"\x1f\x8b\x08")
ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # A frame, or a skippable one.
ZSTD_WINDOW = 1 << 29  # The largest that Docker reads.
XZ = re.compile(rb"\xfd7zXZ\0")
BZIP2 = re.compile(rb"BZh[1-9]1AY&SY")


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def require_digest(digest: str) -> str:
    if not DIGEST.fullmatch(digest):
        raise damaged(f"{digest[:80]!r} is no SHA-256 or SHA-512 digest")
    return digest


class HashingReader:
    """Passes bytes on, and counts and hashes them. It seeks only forwards."""

    def __init__(self, source: Readable, digest: str | None = None) -> None:
        self._source, self._digest, self._position = source, digest, 0
        self._hash = hashlib.new(require_digest(digest).partition(":")[0]) if digest else None
        self._peeked = self.latest = b""

    def peek(self, size: int) -> bytes:
        self._peeked += self._source.read(size - len(self._peeked))
        return self._peeked

    def read(self, size: int, /) -> bytes:
        # Contents are read in chunks; only tarfile asks for more, to get a header in one piece.
        require_at_most(size, limits.MAX_METADATA_BYTES, "bytes in one tar header")
        if size < 0:
            raise damaged("a tar header gives a negative size")
        data, self._peeked = self._peeked[:size], self._peeked[size:]
        data += self._source.read(size - len(data))
        self._position += len(data)
        require_at_most(self._position, limits.MAX_BYTES, "bytes")
        if self._hash:
            self._hash.update(data)
        self.latest = data
        return data

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self._position:
            raise damaged("a tar header points backwards")
        while self._position < position and self.read(min(CHUNK, position - self._position)):
            pass

    def verify(self, what: str) -> None:
        while self.read(CHUNK):
            pass
        if self._hash and f"{self._hash.name}:{self._hash.hexdigest()}" != self._digest:
            raise damaged(f"{what} does not match its digest {self._digest}")


def is_compressed(start: bytes) -> bool:
    return any(magic.match(start) for magic in (GZIP, ZSTD, XZ, BZIP2))


def decompressed(source: HashingReader) -> Readable:
    """Go by the first bytes, since `docker save` states no media types."""
    start, file = source.peek(MAGIC_BYTES), cast(IO[bytes], source)
    if GZIP.match(start):
        return gzip.GzipFile(fileobj=file, mode="rb")
    if ZSTD.match(start):
        return zstandard.ZstdDecompressor(max_window_size=ZSTD_WINDOW).stream_reader(
            file, read_across_frames=True
        )
    if XZ.match(start):
        return lzma.LZMAFile(file)
    return bz2.BZ2File(file) if BZIP2.match(start) else source


class BoundedReader(io.BufferedReader):
    """A plain archive, whose headers tarfile would otherwise read whatever size they claim."""

    latest = b""

    def read(self, size: int | None = -1, /) -> bytes:
        require_at_most(size or 0, limits.MAX_METADATA_BYTES, "bytes in one tar header")
        self.latest = super().read(size)
        return self.latest


@contextmanager
def reporting_damage(what: str) -> Iterator[None]:
    compression = (EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
    headers = (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError)
    try:
        yield
    except (*compression, *headers, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # The host's trouble, not the image's.
            raise
        raise damaged(f"{what} is cut short or damaged ({error})") from None
