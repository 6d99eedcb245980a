"""The syscalls of a window."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows


@dataclass(frozen=True, eq=False, repr=False)
class SyscallBatch:
    rows: Rows  # Of struct syscall.
    data: NDArray[np.uint32]

    @classmethod
    def join(cls, batches: Sequence["SyscallBatch"]) -> "SyscallBatch":
        rows = np.concatenate([batch.rows for batch in batches])
        rows["data"] = np.cumsum(rows["data_words"]) - rows["data_words"]
        return cls(rows, np.concatenate([batch.data for batch in batches]))

    def where(self, is_wanted: NDArray[np.bool_]) -> "SyscallBatch":
        data = self.data[np.repeat(is_wanted, self.rows["data_words"])]
        return self.join([SyscallBatch(self.rows[is_wanted], data)])

    def with_serials(self, serials: NDArray[np.uint64]) -> "SyscallBatch":
        """Give some rows, for decoding only: they share this batch's data."""
        return SyscallBatch(self.rows[np.searchsorted(self._serials, serials)], self.data)

    @cached_property
    def _serials(self) -> NDArray[np.uint64]:
        return np.ascontiguousarray(self.rows["serial"])


class Syscalls(Observer["c.Syscalls"]):
    def __init__(self, engine: Engine, with_stacks: bool = False) -> None:
        super().__init__(engine, c.observe_syscalls, c.Syscalls(with_stacks))

    def take(self) -> SyscallBatch:
        return SyscallBatch(self.state.rows.take(), self.state.data.take())

    def take_stacks(self) -> Rows:
        return self.state.stacks.take()
