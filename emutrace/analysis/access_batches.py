"""Memory accesses in bulk."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.replay.engine import Options
from emutrace.replay.layouts import NO_SYSCALL
from emutrace.replay.playback import Playback, Progress
from emutrace.store.reader import RecordingReader

# `value` has the byte with the lowest address in its low bits, whatever the guest's byte order.
ACCESS = np.dtype(
    [
        *((name, "u8") for name in ("time", "pc", "address", "value")),
        *(("pid", "u4"), ("tid", "u4"), ("size", "u2")),
        *((name, "?") for name in ("store", "has_value", "by_syscall")),
    ]
)


def access_batches(
    reader: RecordingReader, start: int, end: int, progress: Progress | None
) -> Iterator[NDArray[Any]]:
    addresses, firsts = reader.code.instruction_addresses()
    scopes = reader.roster.scopes
    pids = np.zeros(max(scopes, default=0) + 1, np.uint32)
    pids[list(scopes)] = [each.pid for each in scopes.values()]
    playback = Playback(reader, Options(start, end, accesses=True))
    for _ in playback.steps(progress):
        playback.engine.take("thread_stacks")
        if len(rows := playback.engine.take("accesses")):
            batch = np.empty(len(rows), ACCESS)
            for name in ("time", "address", "value", "tid", "size", "has_value"):
                batch[name] = rows[name]
            batch["pc"] = addresses[firsts[rows["block"]] + rows["instruction"]]
            batch["pid"] = pids.take(rows["scope"], mode="clip")
            batch["store"], batch["by_syscall"] = rows["is_store"], rows["syscall"] != NO_SYSCALL
            yield batch
