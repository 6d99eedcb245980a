"""The two files in memory from which replayed processes map what is not their own."""

import os
from contextlib import suppress
from functools import cached_property
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from emutrace.base import c
from emutrace.base.c import OpKind
from emutrace.base.intervals import PAGE
from emutrace.engine.engine import Rows
from emutrace.format.inputs import InputReader, Inputs, KeptFile

SPACING = 1 << 40  # Both are sparse.
MOST_OBJECTS = 1 << 22
MARKS_AT = SPACING * MOST_OBJECTS  # In the shared one.
COPY_PIECE = 1 << 24

SharedContents = list[tuple[int, bytes]]  # At offsets.


class Pools:
    def __init__(self, inputs: InputReader) -> None:
        self._inputs = inputs
        self._kept = {each.key: each for each in inputs.needs.files}
        self._file_places: dict[int, int] = {}  # By the first piece.
        self._lock = Lock()
        self._files, self.shared = os.memfd_create("files"), os.memfd_create("shared")
        for each in (self._files, self.shared):
            os.ftruncate(each, SPACING * (MOST_OBJECTS + 1))
        self.files = os.open(f"/proc/self/fd/{self._files}", os.O_RDONLY)

    def close(self) -> None:
        for each in (self._files, self.files, self.shared):
            os.close(each)

    def place(self, inputs: Inputs) -> None:
        """Make each file's key, and each shared object, an offset in its pool."""
        ops = inputs.ops
        for index in np.flatnonzero(_maps(ops, c.MAPS_FILE)):
            ops["object"][index] = self.place_file(int(ops["object"][index]))
        for index in np.flatnonzero(_is_shared(ops)):
            ops["object"][index] = self._object_places[int(ops["object"][index])]

    def placed_files(self) -> dict[KeptFile, int]:
        """Give the offsets of all that the chunks so far map."""
        places = self._file_places
        return {x: places[x.first_piece] for x in self._kept.values() if x.first_piece in places}

    def save_shared(self) -> SharedContents:
        return self._shared_within(0, MARKS_AT)

    def take_marks(self) -> SharedContents:
        """Give and clear what processes have marked: see WATCH_MARKS."""
        found = self._shared_within(MARKS_AT, MARKS_AT + c.STORE_MARKS + PAGE)
        os.ftruncate(self.shared, MARKS_AT)
        os.ftruncate(self.shared, MARKS_AT + SPACING)
        return [(start - MARKS_AT, data) for start, data in found]

    def _shared_within(self, end: int, limit: int) -> SharedContents:
        contents = []
        with suppress(OSError):  # There is no more data.
            while (start := os.lseek(self.shared, end, os.SEEK_DATA)) < limit:
                end = min(os.lseek(self.shared, start, os.SEEK_HOLE), start + COPY_PIECE, limit)
                contents.append((start, os.pread(self.shared, end - start, start)))
        return contents

    def restore_shared(self, contents: SharedContents) -> None:
        os.ftruncate(self.shared, 0)
        os.ftruncate(self.shared, SPACING * (MOST_OBJECTS + 1))
        for start, data in contents:
            os.pwrite(self.shared, data, start)

    def place_file(self, key: int) -> int:
        if not (file := self._kept.get(key)):
            return SPACING * MOST_OBJECTS  # Zeros, so the replay will tell of a difference.
        start = at = file.first_piece % MOST_OBJECTS * SPACING
        with self._lock:
            is_new = file.first_piece not in self._file_places
            for piece in self._inputs.pieces_of(file) if is_new else ():
                at += os.pwrite(self._files, piece, at)
            self._file_places[file.first_piece] = start
        return start

    @cached_property
    def _object_places(self) -> dict[int, int]:
        """They are the same wherever an execution starts, since its checkpoints name them."""
        found = {
            x for ops in self._inputs.all_ops() for x in ops["object"][_is_shared(ops)].tolist()
        }
        return {each: index % MOST_OBJECTS * SPACING for index, each in enumerate(sorted(found))}


def _maps(ops: Rows, flag: int) -> NDArray[np.bool_]:
    return np.asarray((ops["kind"] == OpKind.MAP) & (ops["flags"] & flag != 0))


def _is_shared(ops: Rows) -> NDArray[np.bool_]:
    changes = np.isin(ops["kind"], (OpKind.SHARED_WRITE, OpKind.SHARED_CLEAR))
    return changes | _maps(ops, c.MAPS_SHARED)
