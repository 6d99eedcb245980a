"""A client of Perfetto's own trace processor, which runs as WebAssembly under Node.js."""

from __future__ import annotations

import io
import struct
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from tests.support.perfetto.download import PERFETTO_VERSION, ToolError, find_program, ui_dir

Cell = int | float | str | None
Message = defaultdict[int, list[Any]]  # Field number to its values: int or bytes.

CHUNK_BYTES = 8 << 20

# Numbers from Perfetto's trace_processor.proto.
APPEND, FINALIZE, QUERY = 1, 2, 3
STREAM_RPC = 1
RPC_METHOD, RPC_FATAL_ERROR, RPC_APPEND_DATA, RPC_QUERY_ARGS = 2, 5, 101, 103
RPC_APPEND_RESULT, RPC_QUERY_RESULT, RPC_FINALIZE_RESULT = 201, 203, 212
APPEND_ERROR, FINALIZE_ERROR, QUERY_SQL = 2, 1, 1
RESULT_COLUMNS, RESULT_ERROR, RESULT_BATCHES = 1, 2, 3
BATCH_TYPES, BATCH_INTS, BATCH_FLOATS, BATCH_BLOBS, BATCH_STRINGS, BATCH_IS_LAST = range(1, 7)
CELL_NULL, CELL_INT, CELL_FLOAT, CELL_STRING, CELL_BLOB = range(1, 6)


def encode_varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def encode_field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return encode_varint(number << 3) + encode_varint(value)
    return encode_varint(number << 3 | 2) + encode_varint(len(value)) + value


def read_varint(stream: IO[bytes]) -> int:
    value = shift = 0
    while byte := stream.read(1):
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
        shift += 7
    raise EOFError


def read_field(stream: IO[bytes]) -> tuple[int, Any]:
    number, wire_type = divmod(read_varint(stream), 8)
    if wire_type == 0:
        return number, read_varint(stream)
    size = read_varint(stream) if wire_type == 2 else {1: 8, 5: 4}[wire_type]
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return number, data


def decode(parts: list[bytes]) -> Message:
    """Decode the message that a field's values make up; an absent field gives an empty one."""
    data = b"".join(parts)
    stream = io.BytesIO(data)
    message: Message = defaultdict(list)
    while stream.tell() < len(data):
        number, value = read_field(stream)
        message[number].append(value)
    return message


def decode_cells(batch: Message) -> list[Cell]:
    ints = io.BytesIO(b"".join(batch[BATCH_INTS]))
    floats = struct.iter_unpack("<d", b"".join(batch[BATCH_FLOATS]))
    strings = iter(b"".join(batch[BATCH_STRINGS]).decode(errors="replace").split("\0"))
    blobs = iter(batch[BATCH_BLOBS])
    readers: dict[int, Callable[[], Cell]] = {
        CELL_NULL: lambda: None,
        CELL_INT: lambda: (read_varint(ints) ^ 1 << 63) - (1 << 63),  # Two's complement.
        CELL_FLOAT: lambda: next(floats)[0],
        CELL_STRING: lambda: next(strings),
        CELL_BLOB: lambda: next(blobs).hex(),
    }
    return [readers[kind]() for kind in b"".join(batch[BATCH_TYPES])]


def raise_if_any(what: str, errors: list[bytes]) -> None:
    if text := b"".join(errors).decode(errors="replace").strip():
        raise ToolError(f"{what}: {text}")


class TraceProcessor:
    """A client of the trace processor's RPC stream."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests = requests
        self._replies = replies

    def load(self, trace: IO[bytes]) -> None:
        chunk = trace.read(CHUNK_BYTES)
        if not chunk:
            raise ToolError("cannot load trace: the file is empty")
        while chunk:
            self._send(APPEND, encode_field(RPC_APPEND_DATA, chunk))
            raise_if_any("cannot load trace", self._receive(RPC_APPEND_RESULT)[APPEND_ERROR])
            chunk = trace.read(CHUNK_BYTES)
        self._send(FINALIZE)
        raise_if_any("cannot load trace", self._receive(RPC_FINALIZE_RESULT)[FINALIZE_ERROR])

    def query(self, sql: str) -> list[dict[str, Cell]]:
        self._send(QUERY, encode_field(RPC_QUERY_ARGS, encode_field(QUERY_SQL, sql.encode())))
        columns: list[str] = []
        cells: list[Cell] = []
        finished = False
        while not finished:
            result = self._receive(RPC_QUERY_RESULT)
            raise_if_any("SQL error", result[RESULT_ERROR])
            columns += [name.decode() for name in result[RESULT_COLUMNS]]
            for data in result[RESULT_BATCHES]:
                batch = decode([data])
                cells += decode_cells(batch)
                finished = any(batch[BATCH_IS_LAST])
        if repeated := sorted({name for name in columns if columns.count(name) > 1}):
            raise ToolError(f"repeated column names, rename them with AS: {', '.join(repeated)}")
        width = len(columns) or 1
        rows = (cells[i : i + width] for i in range(0, len(cells), width))
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def _send(self, method: int, arguments: bytes = b"") -> None:
        self._requests.write(encode_field(STREAM_RPC, encode_field(RPC_METHOD, method) + arguments))
        self._requests.flush()

    def _receive(self, result_field: int) -> Message:
        rpc = decode([read_field(self._replies)[1]])
        raise_if_any("RPC error", rpc[RPC_FATAL_ERROR])
        return decode(rpc[result_field])


@contextmanager
def trace_processor() -> Iterator[TraceProcessor]:
    node = find_program("NODE", "node", "nodejs")
    script = Path(__file__).resolve().with_name("pfengine.cjs")
    command = [node, str(script), str(ui_dir() / PERFETTO_VERSION)]
    pipe = subprocess.PIPE
    with tempfile.TemporaryFile() as log:
        engine = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log)
        assert engine.stdin and engine.stdout
        try:
            yield TraceProcessor(engine.stdin, engine.stdout)
        except (EOFError, ConnectionError):
            engine.wait()
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            last_words = "\n".join(line for line in lines[-8:] if line.strip())
            raise ToolError(f"the trace processor died:\n{last_words}") from None
        finally:
            engine.kill()
            with suppress(ConnectionError):
                engine.stdin.close()
            engine.stdout.close()
            engine.wait()
