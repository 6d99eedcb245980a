"""Memory accesses, as NumPy batches."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.memory.values import is_by_syscall
from emutrace.engine.engine import Engine, Window
from emutrace.engine.observers.accesses import Accesses
from emutrace.engine.playback import Playback, Progress
from emutrace.format.processes import ProcessTable
from emutrace.format.reader import RecordingReader

# `value` has the byte with the lowest address in its low bits, whatever the guest's byte order.
ACCESS = np.dtype(
    [
        *((name, "u8") for name in ("time", "pc", "address", "value")),
        *(("pid", "u4"), ("tid", "u4"), ("size", "u2")),
        *((name, "?") for name in ("store", "has_value", "by_syscall")),
    ]
)


class AccessReader(Accesses):
    def __init__(self, engine: Engine, process_table: ProcessTable) -> None:
        super().__init__(engine)
        self._code, self._process_images = engine.code, process_table.process_images
        self._addresses, self._firsts = np.empty(0, np.uint64), np.empty(0, np.int64)

    def take(self) -> NDArray[np.void]:
        rows = self.take_rows()
        if len(rows) and rows["block"].max() >= len(self._firsts):  # A live run's code grows.
            self._addresses, self._firsts = self._code.instruction_addresses()
        batch = np.empty(len(rows), ACCESS)
        for name in ("time", "address", "value", "tid", "size", "has_value"):
            batch[name] = rows[name]
        batch["pc"] = self._addresses[self._firsts[rows["block"]] + rows["instruction"]]
        batch["store"], batch["by_syscall"] = rows["is_store"], is_by_syscall(rows["syscall"])
        process_images = rows["process_image"].astype(np.int64)
        firsts = np.flatnonzero(np.diff(process_images, prepend=-1))
        pids = [self._process_images[each].pid for each in process_images[firsts].tolist()]
        batch["pid"] = np.repeat(pids, np.diff(firsts, append=len(rows)))
        return batch


def access_batches(
    reader: RecordingReader, window: Window, progress: Progress | None
) -> Iterator[NDArray[np.void]]:
    playback = Playback(reader, window)
    access_reader = AccessReader(playback.engine, reader.process_table)
    for _ in playback.batches(progress):
        if len(batch := access_reader.take()):
            yield batch
