"""The two files in memory from which replayed processes map what is not their own."""

import os
from contextlib import suppress

import numpy as np

from emutrace.base import c
from emutrace.base.c import OpKind
from emutrace.format.inputs import InputReader, Inputs, KeptFile

SPACING = 1 << 40  # Both are sparse.
MOST_OBJECTS = 1 << 22
COPY_PIECE = 1 << 24

SharedContents = list[tuple[int, bytes]]  # At offsets.


class Pools:
    def __init__(self, inputs: InputReader) -> None:
        self._inputs = inputs
        self._kept = {each.key: each for each in inputs.needs.files}
        self._file_places: dict[int, int] = {}  # By the first piece.
        self._object_places: dict[int, int] = {}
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
        maps = np.where(ops["kind"] == OpKind.MAP, ops["flags"], 0)
        changes = np.isin(ops["kind"], (OpKind.SHARED_WRITE, OpKind.SHARED_CLEAR))
        for index in np.flatnonzero(maps & c.MAPS_FILE):
            ops["object"][index] = self._place_file(int(ops["object"][index]))
        for index in np.flatnonzero(changes | (maps & c.MAPS_SHARED != 0)):
            ops["object"][index] = _place_of(self._object_places, int(ops["object"][index]))

    def placed_files(self) -> dict[KeptFile, int]:
        """Give the offsets of all that the chunks so far map."""
        places = self._file_places
        return {x: places[x.first_piece] for x in self._kept.values() if x.first_piece in places}

    def save_shared(self) -> SharedContents:
        contents, end = [], 0
        with suppress(OSError):  # There is no more data.
            while True:
                start = os.lseek(self.shared, end, os.SEEK_DATA)
                end = min(os.lseek(self.shared, start, os.SEEK_HOLE), start + COPY_PIECE)
                contents.append((start, os.pread(self.shared, end - start, start)))
        return contents

    def restore_shared(self, contents: SharedContents) -> None:
        os.ftruncate(self.shared, 0)
        os.ftruncate(self.shared, SPACING * (MOST_OBJECTS + 1))
        for start, data in contents:
            os.pwrite(self.shared, data, start)

    def _place_file(self, key: int) -> int:
        if not (file := self._kept.get(key)):
            return SPACING * MOST_OBJECTS  # Zeros, so the replay will tell of a difference.
        is_new = file.first_piece not in self._file_places
        start = at = _place_of(self._file_places, file.first_piece)
        for piece in self._inputs.pieces_of(file) if is_new else ():
            at += os.pwrite(self._files, piece, at)
        return start


def _place_of(places: dict[int, int], name: int) -> int:
    return places.setdefault(name, len(places) % MOST_OBJECTS * SPACING)
