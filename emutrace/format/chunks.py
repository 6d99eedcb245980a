"""The container: a signature, then checksummed chunks, whose headers double as the index."""

import json
import mmap
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
import zstandard
from numpy.typing import NDArray

from emutrace.base import limits
from emutrace.base.errors import BadRecording
from emutrace.base.output import Output, is_at
from emutrace.format import shapes

MAGIC = b"\x89emutrace\r\n\x1a"
FORMAT_VERSION = 2
SIGNATURE = struct.Struct(f"<{len(MAGIC)}sI")
HEADER = struct.Struct("<4sIQI")  # Kind, size, time, the payload's CRC; then the header's own CRC.
CRC = struct.Struct("<I")
PART = struct.Struct("<II")  # Packed and unpacked size; then one zstd frame.
NEVER = 2**64 - 1  # As a time.
SLACK = 8  # After a part, for decoders that read whole words.

T = TypeVar("T")


class ChunkKind(bytes, Enum):
    HEAD = b"HEAD"
    CODE = b"CODE"
    NOTES = b"NOTE"
    CHECKPOINT = b"CHCK"
    EVENTS = b"EVTS"
    WAKE = b"WAKE"
    INPUTS = b"INPT"
    FILE = b"FILE"
    NEEDS = b"NEED"
    SOURCES = b"LINE"
    VARIABLES = b"VARS"
    MEMORY = b"MEMO"
    GENERATED = b"JITS"
    STACKS = b"STCK"
    CONSOLE = b"CONS"
    SUMMARY = b"SUMM"
    BUNDLE = b"BNDL"
    CONTENTS = b"READ"
    GUEST_END = b"GEND"


class Chunk(NamedTuple):
    kind: bytes
    offset: int  # Of its payload.
    size: int
    time: int  # No event before the chunk is later than this.
    crc: int


def part(frame: bytes, unpacked_size: int, allowance: int = limits.ALLOWANCE) -> bytes:
    frame += limits.padding(len(frame), limits.least_packed_part(unpacked_size, allowance))
    return PART.pack(len(frame), unpacked_size) + frame


def pack(*parts: bytes) -> bytes:
    """Make the payload of any chunk but one of events."""
    return b"".join(part(zstandard.compress(each, 3), len(each), 0) for each in parts)


def tables(parts: Sequence[bytes], shape: type[T], *rows: Any) -> tuple[T, list[NDArray[Any]]]:
    """Read a first part of JSON, and then an array for each of the dtypes in `rows`."""
    shapes.require(len(parts) > len(rows))
    pairs = list(zip(parts[1:], map(np.dtype, rows), strict=False))
    shapes.require(all(len(raw) % row.itemsize == 0 for raw, row in pairs))
    return shapes.parse(parts[0], shape), [np.frombuffer(*each) for each in pairs]


def to_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


class Buffers:
    """Memory to decompress into. Fresh pages would cost more than the decompression does."""

    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()
        self._buffers: dict[int | str, mmap.mmap] = {}

    def get(self, name: int | str, size: int) -> memoryview:
        if name not in self._buffers or len(self._buffers[name]) < size + SLACK:
            self._buffers[name] = mmap.mmap(-1, 2 * size + SLACK, mmap.MAP_PRIVATE)
        return memoryview(self._buffers[name])[:size]


class ChunkWriter:
    def __init__(self, output: Output | BinaryIO, is_new: bool = True) -> None:
        self._output = output
        if is_new:
            output.write(SIGNATURE.pack(MAGIC, FORMAT_VERSION))

    def write(self, kind: bytes, payload: bytes, time: int = 0) -> None:
        header = HEADER.pack(kind, len(payload), time, zlib.crc32(payload))
        self._output.write(header + CRC.pack(zlib.crc32(header)) + payload)

    def copy(self, file: "ChunkReader", chunk: Chunk) -> None:
        self.write(chunk.kind, file.payload(chunk), chunk.time)

    def write_json(self, kind: ChunkKind, value: object) -> None:
        self.write(kind, pack(to_json(value)))


class ChunkReader:
    """Reads a file up to its last whole chunk. It keeps the file open, so it may be replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = path.open("rb", 0)
            self.version = self._check_signature()
            self.size = os.fstat(self._file.fileno()).st_size
            self.chunks = list(self._walk())
        except OSError as error:
            raise BadRecording(f"cannot read {path} ({error.strerror}): {_remedy(path)}") from None

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    @property
    def was_replaced(self) -> bool:
        return self.path.exists() and not is_at(os.fstat(self._file.fileno()), self.path)

    def of_kind(self, kind: ChunkKind) -> list[Chunk]:
        return [chunk for chunk in self.chunks if chunk.kind == kind]

    def payload(self, chunk: Chunk) -> bytes:
        if zlib.crc32(payload := self._read(chunk.offset, chunk.size)) != chunk.crc:
            raise self.damage(chunk)
        return payload

    def parts(self, chunk: Chunk) -> Sequence[bytes]:
        return [bytes(each) for each in self.unpack(chunk, Buffers())]

    def unpack(self, chunk: Chunk, buffers: Buffers, most: int | None = None) -> list[memoryview]:
        """Decompress a chunk's parts, or the first few. They last until `buffers` is used again."""
        payload = memoryview(self.payload(chunk))
        parts: list[memoryview] = []
        allowance = limits.ALLOWANCE if chunk.kind == ChunkKind.EVENTS else 0
        try:
            while not parts or (payload and len(parts) != (most or limits.MOST_PARTS)):
                packed, size = PART.unpack_from(payload)
                frame, payload = payload[PART.size :][:packed], payload[PART.size + packed :]
                least = limits.least_packed_part(size, allowance)
                if size > limits.LARGEST_PART or len(frame) < least:
                    raise self.damage(chunk)
                parts.append(buffers.get(len(parts), size))
                if buffers.decompressor.stream_reader(frame).readinto(parts[-1]) != size:
                    raise self.damage(chunk)
        except (struct.error, zstandard.ZstdError):
            raise self.damage(chunk) from None
        return parts

    def load(self, chunk: Chunk, decode: Callable[[Sequence[bytes]], T]) -> T:
        try:
            return decode(self.parts(chunk))
        except shapes.Malformed:
            raise self.damage(chunk) from None

    def json(self, chunk: Chunk, shape: Any = Any) -> Any:
        return self.load(chunk, lambda parts: shapes.parse(self._migrated(parts[0]), shape))

    def _migrated(self, text: bytes) -> bytes:
        """Version 1 had another name for one key. Within a string, its quotes would be escaped."""
        return text.replace(b'"scope":', b'"process_image":') if self.version == 1 else text

    def damage(self, chunk: Chunk) -> BadRecording:
        start = chunk.offset - HEADER.size - CRC.size
        return BadRecording(
            f"{self.path} is damaged at byte {start}: copy it again, or keep the part before "
            f"that with `head -c {start}`"
        )

    def _read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, offset)

    def _check_signature(self) -> int:
        start = self._read(0, SIGNATURE.size).ljust(SIGNATURE.size, b"\0")
        magic, version = SIGNATURE.unpack(start)
        if magic != MAGIC:
            raise BadRecording(f"{self.path} is not an emutrace recording: {_remedy(self.path)}")
        if version > FORMAT_VERSION:
            raise BadRecording(
                f"{self.path} has format version {version}, and this emutrace reads up to "
                f"{FORMAT_VERSION}: upgrade emutrace"
            )
        return int(version)

    def _walk(self) -> Iterator[Chunk]:
        at, end = SIGNATURE.size, self.size
        while (payload_at := at + HEADER.size + CRC.size) <= end:
            raw = self._read(at, payload_at - at)
            kind, size, time, crc = HEADER.unpack_from(raw)
            if CRC.pack(zlib.crc32(raw[: HEADER.size])) != raw[HEADER.size :]:
                return
            if (at := payload_at + size) <= end:
                yield Chunk(kind, payload_at, size, time, crc)


def is_bundle(path: Path) -> bool:
    """Any ZIP file passes. So does any file with a bundle's name, unless it is a recording."""
    start = b""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(len(MAGIC))
    return start.startswith(b"PK\3\4") or (path.suffix == ".bundle" and start != MAGIC)


def _remedy(wrong: Path) -> str:
    """The NAME of `-o NAME`, or the Perfetto trace, is easily given in a recording's stead."""
    for name in (wrong.name, wrong.stem):
        meant = wrong.parent / f"{name}.emutrace"
        if meant != wrong and os.access(meant, os.R_OK):
            return f"did you mean {meant}?"
    return "name the .emutrace file that `emutrace run` wrote"
