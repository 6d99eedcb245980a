"""Chooses the slices of a trace that is too large for a viewer, in bounded memory.

It keeps the longest slices, the last ones, and the first syscalls. A caller lasts longer and ends
later than its callees, and a syscall pins its callers, so no slice is ever shown without them.
Of a kernel's scheduling and interrupts, it keeps the last.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.base.c import KernelEvent, Slice, SliceFlag
from emutrace.engine.engine import Engine
from emutrace.engine.observers import slices as observed
from emutrace.engine.observers.syscalls import SyscallBatch

Slices = NDArray[Any]  # Of struct slice.


class SliceBudget:
    def __init__(self, engine: Engine, limit: int, fold_depth: int) -> None:
        self._limit = limit
        self._tail = 1 << (limit // 10).bit_length() >> 1
        self.observer = observed.Slices(engine, True, fold_depth, self._tail, pins=limit // 20)
        self._store = np.empty(0, Slice.dtype)
        self._count = 0
        self._syscalls: list[SyscallBatch] = []
        self._syscall_count = 0
        self._kernel_events = [np.empty(0, KernelEvent.dtype)]
        self._kernel_event_count = 0

    def collect(self, syscalls: SyscallBatch, events: NDArray[Any]) -> None:
        self._append(self.observer.take())
        if len(syscalls.rows) or not self._syscalls:
            self._syscalls.append(syscalls)
            self._syscall_count += len(syscalls.rows)
        if len(events):
            self._kernel_events.append(events)
            self._kernel_event_count += len(events)
            if self._kernel_event_count > self._limit:
                self._kernel_events = [self.kernel_events().copy()]
                self._kernel_event_count = len(self._kernel_events[0])
        if self._count > self._limit * 5 // 4:
            self._thin_out()
        if self._syscall_count > self._count + 2 * self._tail + 10_000:
            self._thin_out_syscalls()

    def finish(self) -> tuple[Slices, SyscallBatch]:
        """Give the chosen slices in the order of their ends, and their syscalls."""
        if self.observer.state.shortest or self._count > self._limit:
            self._thin_out()
            count = self.observer.state.count
            last = np.sort(self.observer.tail[:count], order="serial")
            self._count = int(np.searchsorted(self._slices["serial"], count - len(last)))
            self._append(last)
        self._thin_out_syscalls()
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

    def _thin_out(self) -> None:
        slices = self._slices
        lengths = slices["end"] - slices["start"]
        is_pinned = slices["flags"] & SliceFlag.PINNED != 0
        free = lengths[~is_pinned]
        excess = len(free) - (self._limit - self._tail - np.count_nonzero(is_pinned))
        if excess > 0:
            free.partition(excess - 1)
            self.observer.state.shortest = shortest = int(free[excess - 1]) + 1
            kept = np.flatnonzero(is_pinned | (lengths >= shortest))
            self._count = len(kept)
            for at in range(0, len(kept), 1 << 16):  # In place, a piece at a time.
                piece = kept[at : at + (1 << 16)]
                self._store[at : at + len(piece)] = slices.take(piece)

    def _thin_out_syscalls(self) -> None:
        batch, slices = SyscallBatch.join(self._syscalls), self._slices
        kept = slices["serial"][slices["flags"] & SliceFlag.SYSCALL != 0]
        is_in_tail = batch.rows["serial"] + self._tail >= self.observer.state.count
        self._syscalls = [
            batch.where(is_in_tail | np.isin(batch.rows["serial"], kept, assume_unique=True))
        ]
        self._syscall_count = len(self._syscalls[0].rows)
