"""A slice of time for each frame, and for each syscall."""

import numpy as np

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows
from emutrace.engine.observers.syscalls import SyscallBatch


class Slices(Observer["c.Slices"]):
    """struct slices explains the options, and has `shortest` and `count` too."""

    def __init__(
        self,
        engine: Engine,
        with_syscalls: bool = True,
        fold_depth: int = 0xFFFE,
        tail_size: int = 0,
        pins: int = 0,
    ) -> None:
        self.tail = np.zeros(tail_size, c.Slice.dtype)
        state = c.Slices(pins=pins, fold_depth=fold_depth, with_syscalls=with_syscalls)
        state.tail, state.tail_size = self.tail.ctypes.data, tail_size
        state.word = engine.claim_frame_word()
        super().__init__(engine, c.observe_slices, state)

    def begin_open(self, engine: Engine) -> None:
        """Give out the starts of the frames that have not ended."""
        c.slices_begin_open(self.state, engine.state)

    def take_tracks(self) -> Rows:
        """Give a struct slice_track for each new context."""
        return self.state.tracks.take()

    def take_syscalls(self) -> SyscallBatch:
        return SyscallBatch(self.state.syscalls.take(), self.state.syscall_data.take())
