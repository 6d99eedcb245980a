"""Chooses the slices of a trace that is too large for a viewer, in bounded memory.

It keeps the longest slices, the last ones, and the first syscalls. A caller lasts longer and ends
later than its callees, and a syscall pins its callers, so no slice is ever shown without them.
Of a kernel's scheduling and interrupts, it keeps the last.
"""

import numpy as np

from emutrace.base.c import KernelEvent, Slice, SliceFlag
from emutrace.engine.engine import Engine, Rows
from emutrace.engine.observers.slices import Slices
from emutrace.engine.observers.syscalls import SyscallBatch

WHOLE_ROW = f"V{Slice.dtype.itemsize}"  # NumPy copies these five times as fast as rows of fields.


class SliceBudget(Slices):
    def __init__(self, engine: Engine, limit: int, fold_depth: int) -> None:
        self._limit = limit
        tail_size = 1 << (limit // 10).bit_length() >> 1
        super().__init__(engine, True, fold_depth, tail_size, pins=limit // 20)
        self._store = np.empty(0, Slice.dtype)
        self._count = 0
        self._syscalls: list[SyscallBatch] = []
        self._syscall_count = 0
        self._kernel_events = [np.empty(0, KernelEvent.dtype)]
        self._kernel_event_count = 0

    def collect(self, syscalls: SyscallBatch, events: Rows) -> None:
        self._append(self.take_rows())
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
        if self._syscall_count > self._count + 2 * len(self.tail) + 10_000:
            self._thin_out_syscalls()

    def finish(self) -> tuple[Rows, SyscallBatch]:
        """Give the chosen slices in the order of their ends, and their syscalls."""
        if self.state.shortest or self._count > self._limit:
            self._thin_out()
            count = self.state.count
            last = np.sort(self.tail[:count], order="serial")
            self._count = int(np.searchsorted(self._slices["serial"], count - len(last)))
            self._append(last)
        self._thin_out_syscalls()
        return self._slices, self._syscalls[0]

    def kernel_events(self) -> Rows:
        return np.concatenate(self._kernel_events)[-(self._limit // 2 + 1) :]

    @property
    def _slices(self) -> Rows:
        return self._store[: self._count]

    def _append(self, slices: Rows) -> None:
        count = self._count + len(slices)
        if count > len(self._store):
            self._store.resize(count + count // 8, refcheck=False)
        self._store.view(WHOLE_ROW)[self._count : count] = slices.view(WHOLE_ROW)
        self._count = count

    def _thin_out(self) -> None:
        slices = self._slices
        lengths = slices["end"] - slices["start"]
        is_pinned = slices["flags"] & SliceFlag.PINNED != 0
        free = lengths[~is_pinned]
        excess = len(free) - (self._limit - len(self.tail) - np.count_nonzero(is_pinned))
        if excess > 0:
            free.partition(excess - 1)
            self.state.shortest = shortest = int(free[excess - 1]) + 1
            kept = np.flatnonzero(is_pinned | (lengths >= shortest))
            self._count, rows = len(kept), slices.view(WHOLE_ROW)
            for at in range(0, len(kept), 1 << 16):  # In place, a piece at a time.
                piece = kept[at : at + (1 << 16)]
                rows[at : at + len(piece)] = rows.take(piece)

    def _thin_out_syscalls(self) -> None:
        batch, slices = SyscallBatch.join(self._syscalls), self._slices
        kept = slices["serial"][slices["flags"] & SliceFlag.SYSCALL != 0]
        is_in_tail = batch.rows["serial"] + len(self.tail) >= self.state.count
        self._syscalls = [
            batch.where(is_in_tail | np.isin(batch.rows["serial"], kept, assume_unique=True))
        ]
        self._syscall_count = len(self._syscalls[0].rows)
