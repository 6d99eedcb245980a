"""Chooses the slices of a trace that is too large for a viewer, in bounded memory.

It keeps the longest slices, the last ones, and the first syscalls. A caller lasts longer and ends
later than its callees, and a syscall pins its callers, so no slice is ever shown without them.
Of a kernel's scheduling and interrupts, it keeps the last.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.syscall_log import SyscallBatch
from emutrace.engine.engine import Engine, EngineOptions
from emutrace.engine.layouts import KERNEL_EVENT, SLICE, FrameFlag

Slices = NDArray[Any]  # layouts.SLICE


class SliceBudget:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._tail = 1 << (limit // 10).bit_length() >> 1
        self._store = np.empty(0, SLICE)
        self._count = 0
        self._syscalls: list[SyscallBatch] = []
        self._syscall_count = 0
        self._kernel_events = [np.empty(0, KERNEL_EVENT)]
        self._kernel_event_count = 0
        self.shortest = 0  # Slices below this length are left out, but for the exceptions above.

    def configure(self, options: EngineOptions) -> EngineOptions:
        return options._replace(tail=self._tail, pins=self._limit // 20)

    def collect(self, engine: Engine, syscalls: SyscallBatch) -> None:
        self._append(engine.take("slices"))
        if len(syscalls.rows) or not self._syscalls:
            self._syscalls.append(syscalls)
            self._syscall_count += len(syscalls.rows)
        if len(events := engine.take("kernel_events")):
            self._kernel_events.append(events)
            self._kernel_event_count += len(events)
            if self._kernel_event_count > self._limit:
                self._kernel_events = [self.kernel_events().copy()]
                self._kernel_event_count = len(self._kernel_events[0])
        if self._count > self._limit * 5 // 4:
            self._thin_out(engine)
        if self._syscall_count > self._count + 2 * self._tail + 10_000:
            self._thin_out_syscalls(engine)

    def finish(self, engine: Engine) -> tuple[Slices, SyscallBatch]:
        """Give the chosen slices in the order of their ends, and their syscalls."""
        if self.shortest or self._count > self._limit:
            self._thin_out(engine)
            count = engine.totals().slices
            last = np.sort(engine.peek("tail")[:count], order="serial")
            self._count = int(np.searchsorted(self._slices["serial"], count - len(last)))
            self._append(last)
        self._thin_out_syscalls(engine)
        return self._slices, self._syscalls[0]

    def kernel_events(self) -> NDArray[Any]:
        return np.concatenate(self._kernel_events)[-(self._limit // 2 + 1) :]

    @property
    def _slices(self) -> Slices:
        return self._store[: self._count]

    def _append(self, slices: Slices) -> None:
        count = self._count + len(slices)
        if count > len(self._store):
            self._store.resize(count + count // 8, refcheck=False)
        self._store[self._count : count] = slices
        self._count = count

    def _thin_out(self, engine: Engine) -> None:
        slices = self._slices
        lengths = slices["end"] - slices["start"]
        is_pinned = slices["flags"] & FrameFlag.PINNED != 0
        free = lengths[~is_pinned]
        excess = len(free) - (self._limit - self._tail - np.count_nonzero(is_pinned))
        if excess > 0:
            free.partition(excess - 1)
            self.shortest = int(free[excess - 1]) + 1
            engine.set_shortest(self.shortest)
            kept = np.flatnonzero(is_pinned | (lengths >= self.shortest))
            self._count = len(kept)
            for at in range(0, len(kept), 1 << 16):  # In place, a piece at a time.
                piece = kept[at : at + (1 << 16)]
                self._store[at : at + len(piece)] = slices.take(piece)

    def _thin_out_syscalls(self, engine: Engine) -> None:
        batch, slices = SyscallBatch.join(self._syscalls), self._slices
        kept = slices["serial"][slices["flags"] & FrameFlag.SYSCALL != 0]
        is_in_tail = batch.rows["serial"] + self._tail >= engine.totals().slices
        self._syscalls = [
            batch.where(is_in_tail | np.isin(batch.rows["serial"], kept, assume_unique=True))
        ]
        self._syscall_count = len(self._syscalls[0].rows)
