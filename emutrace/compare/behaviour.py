"""What a run did that can be seen from outside: its syscalls, and what it wrote."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from emutrace import arch, syscalls
from emutrace.base.text import from_guest
from emutrace.compare.identity import syscall_meaning
from emutrace.engine.observers.syscalls import SyscallBatch
from emutrace.format import wire
from emutrace.format.processes import ProcessTable

STREAMS = {1: "stdout", 2: "stderr"}
WRITES = ("write", "writev")
KEPT_BYTES = 1 << 16


@dataclass
class Written:
    """One stream. A recording holds only the first bytes of each write."""

    size: int = 0
    pieces: list[tuple[int, bytes]] = field(default_factory=list)  # By offset.
    digest: str | None = None  # Of all of it, if it was captured.

    @classmethod
    def captured(cls, path: Path, hide: Callable[[str], str]) -> "Written":
        digest = hashlib.blake2b()
        with path.open("rb") as file:
            start = chunk = file.read(KEPT_BYTES)
            while chunk:
                digest.update(chunk)
                chunk = file.read(1 << 20)
            return cls(
                file.tell(), [(0, os.fsencode(hide(os.fsdecode(start))))], digest.hexdigest()
            )

    @property
    def is_whole(self) -> bool:
        return self.digest is not None or sum(len(each) for _, each in self.pieces) == self.size

    def text(self) -> str:
        """With an ellipsis for what is not known."""
        parts, reached = [], 0
        for offset, piece in [*self.pieces, (self.size, b"")]:
            parts += ["…".encode()] * (offset > reached) + [piece]
            reached = offset + len(piece)
        return from_guest(b"".join(parts))

    def differs_from(self, other: "Written") -> bool:
        if self.size != other.size or (self.digest and other.digest):
            return (self.size, self.digest) != (other.size, other.digest)
        ours, theirs = self._known(), other._known()
        return any(theirs.get(offset, byte) != byte for offset, byte in ours.items())

    def _known(self) -> dict[int, int]:
        return {at: byte for start, piece in self.pieces for at, byte in enumerate(piece, start)}


class Observed:
    def __init__(self, process_table: ProcessTable, process_images: set[int]) -> None:
        self._process_table = process_table
        self._process_images = list(process_images or process_table.process_images)
        self._room = dict.fromkeys(STREAMS, KEPT_BYTES)
        self.syscalls = Counter[str]()  # By meaning.
        self.streams = {name: Written() for name in STREAMS.values()}

    def collect(self, batch: SyscallBatch) -> None:
        rows, images = batch.rows, self._process_table.process_images
        if not len(rows):
            return
        is_ours = np.isin(rows["process_image"], self._process_images)
        writes = np.zeros(len(rows), bool)
        calls = rows["process_image"].astype(np.uint64) << np.uint64(32) | rows["number"]
        kinds, counts = np.unique(calls[is_ours], return_counts=True)
        for kind, count in zip(kinds.tolist(), counts.tolist(), strict=True):
            name = syscalls.name(arch.by_name(images[kind >> 32].arch), kind % 2**32)
            self.syscalls[syscall_meaning(name)] += count
            if name in WRITES:
                writes |= calls == kind
        writes &= np.isin(rows["a0"], list(STREAMS)) & (rows["result"] > 0)
        wanted = rows[writes][["a0", "result", "data", "data_words"]]
        for stream, size, at, words in wanted.tolist():
            written = self.streams[STREAMS[stream]]
            if self._room[stream] > 0:
                for _, preview in wire.captured(batch.data[at : at + words].tobytes()):
                    piece = preview[:size]
                    written.pieces.append((written.size, piece))
                    self._room[stream] -= len(piece)
            written.size += size
