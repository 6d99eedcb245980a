"""Checkpoints that stay in the cache, so that a later question need not start from the beginning.

Each is at the start of a chunk, and holds a script for each process and their shared memory.
"""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import zstandard

from emutrace.base import cache
from emutrace.base.c import OpKind
from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output
from emutrace.format import chunks
from emutrace.format.chunks import ChunkKind, ChunkReader, ChunkWriter
from emutrace.replay.programs.execution import Execution, Place
from emutrace.replay.programs.sandbox import QemuProcess

MOST_BYTES, MOST_FILES = 2 << 30, 1024  # Of all recordings together.
LARGEST = MOST_BYTES // 4
PIECE = 1 << 22
LEAST_SECONDS = 0.2  # Between two.
COST_SHARE = 10  # Making them takes at most one part in so many of the time,
RUN_SHARE = 32  # and a long run gets ever fewer.

# Their kinds of chunks, whose time is a process image or an offset.
SCRIPT, SHARED, FILES = ChunkKind.INPUTS, ChunkKind.CONTENTS, ChunkKind.NEEDS


class _NotWhole(Exception):
    """A process can't be saved."""


def folder() -> Path:
    return cache.private_folder("checkpoints")


def make_room() -> None:
    """Forget the files that were used least lately."""
    with suppress(OSError):
        found, total = [(each.stat(), each) for each in folder().glob("[!.]*")], 0
        found.sort(key=lambda each: -each[0].st_atime)
        for index, (status, path) in enumerate(found):
            if (total := total + status.st_size) > MOST_BYTES or index >= MOST_FILES:
                cache.forget(path)


class Snapshots:
    def __init__(self, execution: Execution, key: str) -> None:
        self._execution, self._key = execution, key
        self._compressor = zstandard.ZstdCompressor(-1)
        self._began = self._latest = time.monotonic()
        self._cost = 0.0

    def go_near(self, place: Place) -> None:
        """Take the execution to the last checkpoint up to a place, unless it is nearer itself."""
        execution = self._execution
        here = execution.place.chunk if execution.place <= place else -1
        numbers = (each.name.rpartition("-")[2] for each in folder().glob(f"{self._key}-*"))
        for number in sorted(map(int, filter(str.isdecimal, numbers)), reverse=True):
            if here < number <= place.chunk and self._restore(number):
                return
        if execution.place > place:
            execution.restore(None)

    def save_if_due(self, is_wanted_again: bool) -> None:
        """Call it at the start of a chunk."""
        began, path = time.monotonic(), self._path(self._execution.place.chunk)
        gap = max(LEAST_SECONDS, (began - self._began) / RUN_SHARE) * (not is_wanted_again)
        if path.exists():
            self._latest = began
        elif began - self._latest >= max(gap, COST_SHARE * self._cost):
            with suppress(_NotWhole, EmutraceError), Output(path) as output:
                self._write(output)
                output.publish()
            make_room()
            self._latest = time.monotonic()
            self._cost = self._latest - began

    def _path(self, number: int) -> Path:
        return folder() / f"{self._key}-{number}"

    def _write(self, output: Output) -> None:
        execution, file = self._execution, ChunkWriter(output)

        def write(kind: ChunkKind, data: bytes, where: int) -> None:
            if output.status.st_size > LARGEST:
                raise _NotWhole
            file.write(kind, chunks.part(self._compressor.compress(data), len(data), 0), where)

        for image, process in execution.processes.items():
            process.add(OpKind.SAVE)
            is_whole: bool | None = None
            try:
                while is_whole is None:
                    piece, is_whole = self._take_piece(process)
                    write(SCRIPT, piece, image)
            finally:
                while is_whole is None:
                    is_whole = self._take_piece(process)[1]
            if not is_whole:
                raise _NotWhole
        for offset, data in execution.pools.save_shared():
            write(SHARED, data, offset)
        keys = [each.key for each in execution.pools.placed_files()]
        file.write_json(FILES, keys)  # It comes last, so it shows that the file is whole.

    def _take_piece(self, process: QemuProcess) -> tuple[bytes, bool | None]:
        """With the last, say whether the script is whole. A page that was swapped out is not
        told from one that was never touched."""
        piece = bytearray()
        while len(piece) < PIECE:
            op, data = self._execution.sandbox.answer_of(process)
            if op.kind != OpKind.SAVED:
                return bytes(piece), bool(op.flags) and _is_all_resident(op.object)
            piece += data
        return bytes(piece), None

    def _restore(self, number: int) -> bool:
        execution, path = self._execution, self._path(number)
        try:
            file = ChunkReader(path)
            if not (files := file.of_kind(FILES)):
                raise EmutraceError("it is cut off")
            keys = file.json(files[0], list[int])
            for chunk in file.chunks:
                file.parts(chunk)
        except EmutraceError:
            cache.forget(path)
            return False
        cache.mark_used(path)
        execution.restore(None)
        for key in keys:
            execution.pools.place_file(key)
        for chunk in file.of_kind(SCRIPT):
            process = execution.processes.get(chunk.time) or execution.start(chunk.time)
            execution.sandbox.send_script(process, file.parts(chunk)[0])
        execution.place = Place(number)
        execution.run_to(execution.place)
        for chunk in file.of_kind(SHARED):  # Mapping it has cleared it.
            os.pwrite(execution.pools.shared, file.parts(chunk)[0], chunk.time)
        self._latest = time.monotonic()
        return True


def _is_all_resident(pid: int) -> bool:
    with suppress(OSError):
        return bool(re.search(rb"VmSwap:\s+0 ", Path(f"/proc/{pid}/status").read_bytes()))
    return False
