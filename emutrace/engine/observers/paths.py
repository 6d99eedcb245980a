"""Each thread's path through the sync points, for comparing runs. paths.c explains them."""

import numpy as np

from emutrace.base import c
from emutrace.engine.engine import END_OF_TIME, Engine, Observer, Rows


class Paths(Observer["c.Paths"]):
    needs_all_code = True

    def __init__(
        self,
        engine: Engine,
        points: Rows,
        keys: Rows,
        thread: tuple[int, int] | None = None,
        until: int = END_OF_TIME,
    ) -> None:
        """Sum up every path; or list that of one process image and tid, up to a time."""
        assert len(points) == engine.state.blocks.count
        self._points, self._keys = np.zeros(len(points) + 1, c.SyncPoint.dtype), keys.copy()
        self._points[:-1], self._points["offers"][-1] = points, c.SyncFlag.FOREIGN
        self.may_stop = until != END_OF_TIME
        state = c.Paths(self._points.ctypes.data, self._keys.ctypes.data, bool(thread), until=until)
        state.process_image, state.tid = thread or (0, 0)
        super().__init__(engine, c.observe_paths, state)

    def take_summaries(self) -> Rows:
        """Give a struct path_summary for each thread that has ended."""
        return self.state.summaries.take()

    def take_steps(self) -> Rows:
        return self.state.steps.take()
