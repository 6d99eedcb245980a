"""The two files in which a JIT compiler names its code for perf: a map, and a jitdump."""

import re
import struct
from contextlib import suppress
from typing import NamedTuple

from emutrace.base.intervals import NO_LIMIT
from emutrace.base.text import from_guest
from emutrace.symbols.model import DAMAGE

LINE = re.compile(
    rb"^[ \t]*(?:0x)?([0-9a-f]{1,16})[ \t]+(?:0x)?([0-9a-f]{1,16})[ \t]+(\S[^\r\n]*)",
    re.IGNORECASE | re.MULTILINE,
)
BYTE_ORDERS = {b"DTiJ": "<", b"JiTD": ">"}  # By a jitdump's first bytes.
CODE_LOAD, CODE_MOVE, DEBUG_INFO = range(3)
RECORD_HEAD, LARGEST_CODE = 16, 1 << 30
V8_MARK, V8_SHIFT = 0xDEADBEEF, 64  # V8 adds this to the addresses of lines, for an old perf.


class JitFunction(NamedTuple):
    start: int
    end: int
    name: str
    # The rest only a jitdump has.
    code: bytes = b""
    written_ns: int = 0
    lines: tuple[tuple[int, str, int], ...] = ()  # From which offset on, the file and the line.


class PerfMap:
    """Takes a file piece by piece, as it grows."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, more: bytes) -> list[JitFunction]:
        whole, _, self._rest = (self._rest + more).rpartition(b"\n")
        rows = ((int(start, 16), int(size, 16), name) for start, size, name in LINE.findall(whole))
        return [
            JitFunction(start, start + size, from_guest(name.rstrip()))
            for start, size, name in rows
            if 0 < size <= NO_LIMIT - start
        ]


class JitDump:
    """Likewise. It passes over a record that makes no sense."""

    def __init__(self) -> None:
        self._rest = bytearray()
        self._order: str | None = None
        self._shift = 0
        self._loaded: dict[int, JitFunction] = {}  # By address.
        self._lines: dict[int, list[tuple[int, str, int]]] = {}  # They come before their code.

    def feed(self, more: bytes) -> list[JitFunction]:
        data, found = self._rest, []
        data += more
        if self._order is None and len(data) >= 20 and (order := BYTE_ORDERS.get(bytes(data[:4]))):
            size, mark = struct.unpack_from(order + "8xI4xI", data)
            if 20 <= size <= len(data):
                self._order, self._shift = order, V8_SHIFT * (mark == V8_MARK)
                del data[:size]
        while self._order and len(data) >= RECORD_HEAD:
            kind, size, time = struct.unpack_from(self._order + "IIQ", data)
            if not RECORD_HEAD <= size <= len(data):
                break
            with suppress(*DAMAGE):
                if function := self._read(self._order, kind, bytes(data[RECORD_HEAD:size])):
                    self._loaded[function.start] = function
                    found.append(function._replace(written_ns=time))
            del data[:size]
        return [each for each in found if each.name and each.start < each.end <= NO_LIMIT]

    def _read(self, order: str, kind: int, body: bytes) -> JitFunction | None:
        if kind == CODE_LOAD:
            start, size = struct.unpack_from(order + "16xQQ", body)
            name, _, code = body[40:].partition(b"\0")
            lines = sorted((at - start, file, n) for at, file, n in self._lines.pop(start, ()))
            return JitFunction(start, start + size, from_guest(name), code[:size], 0, tuple(lines))
        if kind == CODE_MOVE:
            old, start, size = struct.unpack_from(order + "16xQQQ", body)
            return self._loaded[old]._replace(start=start, end=start + size)
        if kind == DEBUG_INFO:
            (start, count), at, file = struct.unpack_from(order + "QQ", body), 16, ""
            lines = []
            for _ in range(count):
                address, line = struct.unpack_from(order + "QI", body, at)
                name = body[at + 16 : body.index(b"\0", at + 16)]
                file = file if name == b"\xff" else from_guest(name)  # That says "the same".
                lines.append((address - self._shift, file, line))
                at += 16 + len(name) + 1
            # Node 20 may write freed memory for a file's name, and a NUL in it shifts the rest.
            if not any(body[at:]) and all(each[0] - start < LARGEST_CODE for each in lines):
                self._lines[start] = lines
        return None


def jit_functions_in(data: bytes) -> list[JitFunction]:
    """Read a whole file of either kind."""
    return JitDump().feed(data) if data[:4] in BYTE_ORDERS else PerfMap().feed(data + b"\n")
