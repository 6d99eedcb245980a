"""What a program's recording holds so that it can be executed again. See plugins/ops.h."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray

from emutrace.base import c
from emutrace.format import chunks
from emutrace.format.chunks import Chunk, ChunkKind, ChunkReader, ChunkWriter
from emutrace.format.holes import HoleMaker, filled
from emutrace.format.shapes import ProcessImageId, require, within
from emutrace.symbols.elf import MAGIC as ELF_MAGIC

if TYPE_CHECKING:
    from emutrace.format.events import Words

FILE_PIECE = 16 << 20
LARGEST_FILE = 1 << 40
# The same header may be read many times in a second, by one compiler after another.
PARAMETERS = zstandard.ZstdCompressionParameters.from_level(1, window_log=25, enable_ldm=True)


@dataclass(frozen=True)
class KeptFile:
    key: int  # By which ops name it.
    path: str
    size: Annotated[int, within(0, LARGEST_FILE)]
    first_piece: int  # Among the chunks of its kind.


@dataclass(frozen=True)
class RecordedQemu:
    """What ran a program that was executed."""

    process_image: ProcessImageId
    version: str
    cpu: Annotated[str, re.compile(r"\w[\w,=+.-]{0,999}").fullmatch] | None


@dataclass(eq=False, repr=False)
class Needs:
    """What a replay must know before it starts. Each chunk adds to it."""

    files: list[KeptFile] = field(default_factory=list)
    emulators: list[RecordedQemu] = field(default_factory=list)
    forks: list[tuple[ProcessImageId, ProcessImageId]] = field(default_factory=list)  # Child first.
    addresses: list[tuple[ProcessImageId, int, int]] = field(default_factory=list)
    sharers: list[ProcessImageId] = field(default_factory=list)
    outsiders: list[str] = field(default_factory=list)  # Inputs that could not be kept.


class Inputs(NamedTuple):
    """Those of one chunk of events, in their order."""

    ops: NDArray[np.void]  # Of struct op.
    data: bytes


class InputWriter:
    def __init__(self, file: ChunkWriter) -> None:
        self._file, self._columns = file, c.InputColumns()
        self._compressor = zstandard.ZstdCompressor(compression_params=PARAMETERS)
        self.needs = Needs()  # Since the last flush.
        self._keys: set[int] = set()
        self._first_pieces: dict[bytes, int] = {}  # By digest.
        self._pieces = 0
        self.hole_maker: HoleMaker | None = None

    def __del__(self) -> None:
        c.engine_free_items(self._columns.ops.items)
        c.engine_free_items(self._columns.bytes.items)

    def take_from(self, phrased: "Words") -> "Words":
        return phrased[: c.split_inputs(self._columns, phrased, len(phrased))]

    def add_file(self, key: int, path: str, size: int, read: Callable[[int, int], bytes]) -> None:
        """Equal contents are stored once."""
        if key in self._keys:
            return
        self._keys.add(key)
        starts, digest = range(0, size, FILE_PIECE), hashlib.sha256()
        for at in starts:
            digest.update(read(at, FILE_PIECE))
        if digest.digest() not in self._first_pieces:
            self._first_pieces[digest.digest()] = self._pieces
            self._pieces += len(starts)
            pieces, maker = (read(at, FILE_PIECE).ljust(1) for at in starts), self.hole_maker
            is_program = read(0, len(ELF_MAGIC)) == ELF_MAGIC
            for parts in maker.hide_in_file(pieces, is_program) if maker else zip(pieces):
                self._file.write(ChunkKind.FILE, b"".join(map(self._pack, parts)))
        self.needs.files.append(KeptFile(key, path, size, self._first_pieces[digest.digest()]))

    def flush(self) -> None:
        """Just before the chunk of events that they belong to."""
        if added := {name: rows for name, rows in asdict(self.needs).items() if rows}:
            self._file.write_json(ChunkKind.NEEDS, added)
            self.needs = Needs()
        ops, data = self._columns.ops.take(), self._columns.bytes.take()
        holes = [self.hole_maker.hide_in_ops(ops, data)] if self.hole_maker else []
        parts = (ops.tobytes(), data.tobytes(), *holes)
        self._file.write(ChunkKind.INPUTS, b"".join(map(self._pack, parts)))

    def _pack(self, data: bytes) -> bytes:
        return chunks.part(self._compressor.compress(data), len(data), 0)


class InputReader:
    def __init__(self, file: ChunkReader, values: Sequence[bytes | None] = ()) -> None:
        """`values` are those of the head's withheld variables, as far as they are known."""
        self._file, self._values = file, values
        self._pieces = file.of_kind(ChunkKind.FILE)
        self._owners: dict[Chunk, int] = {}  # Of the pieces that were read: the file's first.
        self._inputs: dict[Chunk, Chunk] = {}  # By their events.
        latest = None
        for chunk in file.chunks:
            if chunk.kind == ChunkKind.INPUTS:
                latest = chunk
            elif chunk.kind == ChunkKind.EVENTS and latest:
                self._inputs[chunk], latest = latest, None

    @cached_property
    def needs(self) -> Needs:
        needs = Needs()
        for chunk in self._file.of_kind(ChunkKind.NEEDS):
            for name, rows in vars(self._file.json(chunk, Needs)).items():
                getattr(needs, name).extend(rows)
        return needs

    def of_events(self, events: Chunk) -> Inputs:
        if events not in self._inputs:
            raise self._file.damage(events)
        return self._file.load(self._inputs[events], self._unpack)

    def all_ops(self) -> Iterator[NDArray[np.void]]:
        """Give each chunk's, without their bytes."""
        row, buffers = c.Op.dtype, chunks.Buffers()
        for chunk in self._inputs.values():
            (part,) = self._file.unpack(chunk, buffers, 1)
            yield np.frombuffer(bytes(part), row, len(part) // row.itemsize)

    def pieces_of(self, file: KeptFile) -> Iterator[bytes]:
        first = file.first_piece
        for chunk in self._pieces[first : first + len(range(0, file.size, FILE_PIECE))]:
            if self._owners.setdefault(chunk, first) != first:
                raise self._file.damage(chunk)
            yield self._file.load(chunk, self._filled)

    def _unpack(self, parts: Sequence[bytes]) -> Inputs:
        require(len(parts) > 1 and len(parts[0]) % c.Op.dtype.itemsize == 0)
        ops = np.frombuffer(parts[0], c.Op.dtype).copy()
        require(ops["bytes"].sum(dtype=np.uint64) == len(parts[1]))
        require(ops["bytes"].max(initial=0) <= c.OP_BYTES)
        require(ops["size"][ops["kind"] == c.OpKind.OUTPUT].max(initial=0) <= c.LARGEST_OUTPUT)
        return Inputs(ops, self._filled(parts[1:]))

    def _filled(self, parts: Sequence[bytes]) -> bytes:
        return filled(parts[0], b"".join(parts[1:2]), self._values)
