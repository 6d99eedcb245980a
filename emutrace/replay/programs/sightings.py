"""What `who-wrote` has learned of each chunk. It stays in the cache, beside the checkpoints, so
that a later question executes only the chunks that matter to it."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import numpy as np

from emutrace.base import c, cache
from emutrace.base.errors import EmutraceError
from emutrace.base.intervals import PAGE
from emutrace.base.output import Output
from emutrace.format import chunks
from emutrace.format.chunks import ChunkKind, ChunkReader, ChunkWriter
from emutrace.replay.programs import snapshots
from emutrace.replay.programs.merge import Accesses
from emutrace.replay.programs.sandbox import Watch

FEW_ROWS = 1 << 14
ROWS, MARKS = ChunkKind.EVENTS, ChunkKind.MEMORY  # Their time is the number of a chunk.
PAGE_OF_MARKS = np.dtype([("number", "<u4"), ("bits", "u1", PAGE // 8)])


class Sightings:
    """For a watch: a chunk's accesses, if they are few. For any: which words it stored to."""

    def __init__(self, key: str, watch: Watch, resources: ExitStack) -> None:
        self.watch = watch._replace(marks=not watch.loads)
        digest = hashlib.blake2b(ascii(watch).encode(), digest_size=8).hexdigest()
        self._rows = _Notes(f"{key}.{digest}", ROWS, resources)
        self._marks = _Notes(f"{key}.marks", MARKS, resources)

    @property
    def count(self) -> int:
        return len(self._rows.places.keys() | self._marks.places.keys())

    def knows(self, number: int) -> bool:
        return number in self._rows.places or self._is_untouched(number)

    def accesses(self, number: int) -> Accesses | None:
        """Give None if they are many, or not known."""
        parts = self._rows.read(number)
        if parts is None:
            return {} if self._is_untouched(number) else None
        if len(parts) < 2:
            return None
        counts, rows = (
            np.frombuffer(parts[0], "<u4"),
            np.frombuffer(parts[1], c.WatchedAccess.dtype),
        )
        groups = np.split(rows, np.cumsum(counts[1::2]))
        return dict(zip(counts[::2].tolist(), groups, strict=False))

    def add(self, number: int, found: Accesses | None, marks: Sequence[tuple[int, bytes]]) -> None:
        """`marks` are the pieces of the plugin's map that hold any, at their offsets."""
        counts = np.array([(image, len(rows)) for image, rows in (found or {}).items()], "<u4")
        rows = [] if found is None else [b"".join(each.tobytes() for each in found.values())]
        self._rows.add(number, counts.tobytes(), *rows)
        is_sure = all(offset + len(data) <= c.STORE_MARKS for offset, data in marks)
        if self.watch.marks and is_sure and number not in self._marks.places:
            self._marks.add(number, b"".join(_packed(*each) for each in marks))

    def _is_untouched(self, number: int) -> bool:
        if not self.watch.marks or not (parts := self._marks.read(number)):
            return False
        pages = np.frombuffer(parts[0], PAGE_OF_MARKS)
        for each in self.watch.ranges:
            first, count = each.start // 8 % c.STORE_MARKS, (each.stop + 7) // 8 - each.start // 8
            near = (pages["number"].astype(np.int64) - first // PAGE) % (c.STORE_MARKS // PAGE)
            for page in pages[near <= min(count, c.STORE_MARKS) // PAGE + 1]:
                words = int(page["number"]) * PAGE + np.flatnonzero(np.unpackbits(page["bits"]))
                if ((words - first) % c.STORE_MARKS < min(count, c.STORE_MARKS)).any():
                    return False
        return True


def _packed(offset: int, data: bytes) -> bytes:
    pages = np.empty(len(data) // PAGE, PAGE_OF_MARKS)
    pages["number"] = offset // PAGE + np.arange(len(pages))
    pages["bits"] = np.packbits(np.frombuffer(data, np.uint8).reshape(-1, PAGE), axis=1)
    return pages.tobytes()


class _Notes:
    """Each question that adds any has a file of its own. If the cache is not ours to write, only
    time is lost."""

    def __init__(self, name: str, kind: ChunkKind, resources: ExitStack) -> None:
        self._name, self._kind, self._resources = name, kind, resources
        self.places: dict[int, tuple[ChunkReader, chunks.Chunk] | None] = {}
        self._new: tuple[Output, ChunkWriter] | None = None
        for path in snapshots.folder().glob(f"{name}.*"):
            with suppress(EmutraceError):
                file = ChunkReader(path)
                self.places |= {each.time: (file, each) for each in file.chunks}
                cache.mark_used(path)

    def read(self, number: int) -> Sequence[bytes] | None:
        with suppress(EmutraceError):
            if self._new and self.places.get(number, True) is None:
                file = ChunkReader(self._new[0].path)
                self.places |= {each.time: (file, each) for each in file.chunks}
            if found := self.places.get(number):
                return found[0].parts(found[1])
        return None

    def add(self, number: int, *parts: bytes) -> None:
        self.places[number] = None
        with suppress(EmutraceError):
            if not self._new:
                path = snapshots.folder() / f"{self._name}.{os.urandom(4).hex()}"
                self._resources.callback(snapshots.make_room)
                output = self._resources.enter_context(Output(path))
                self._new = output, ChunkWriter(output)
                output.publish()
            if self._new[0].status.st_size < snapshots.LARGEST:
                self._new[1].write(self._kind, chunks.pack(*parts), number)
