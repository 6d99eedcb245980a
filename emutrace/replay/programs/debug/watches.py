"""When a process image touched what gdb watches. That takes executing it, a piece at a time."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from emutrace.replay.gdb.target import Watchpoint
from emutrace.replay.programs.debug.checkpoints import Checkpoints
from emutrace.replay.programs.debug.timeline import ImageTimeline, Numbers
from emutrace.replay.programs.execution import Execution
from emutrace.replay.programs.sandbox import Watch

PIECE, KEPT_PIECES = 1 << 25, 4  # Of moments. Each may have millions of accesses.


class Touches(NamedTuple):
    """A row for each access, in their order."""

    before: Numbers  # The moments of a stretch between which it lies.
    after: Numbers
    tids: Numbers  # 0 for another process.
    points: Numbers  # Indices of watchpoints.


class Watches:
    def __init__(
        self, execution: Execution, timeline: ImageTimeline, checkpoints: Checkpoints
    ) -> None:
        self._execution, self._timeline, self._checkpoints = execution, timeline, checkpoints
        self.touches = lru_cache(KEPT_PIECES)(self._gather)

    @staticmethod
    def pieces(span: range, is_forward: bool) -> Iterator[int]:
        """Give the first moment of each that has some of a span."""
        return iter(
            range(span.start // PIECE * PIECE, span.stop, PIECE)[:: 1 if is_forward else -1]
        )

    def _gather(self, points: tuple[Watchpoint, ...], chunk: int, first: int) -> Touches:
        execution, timeline = self._execution, self._timeline
        stretch, spans = timeline.stretch(chunk), tuple(map(_span_of, points))
        start, end = (timeline.place_in(stretch, each) for each in (first, first + PIECE))
        self._checkpoints.go_to(start)
        execution.watch(Watch(spans, any(each.kind != "watch" for each in points), script=True))
        try:
            self._checkpoints.run_on_to(end)
        finally:
            execution.watch(None)
        found = [np.zeros((3, 0), np.int64)]
        for image, rows in execution.take_accesses().items():
            for index, (point, span) in enumerate(zip(points, spans, strict=True)):
                fits = (rows["address"] < span.stop) & (rows["address"] + rows["size"] > span.start)
                fits &= point.kind == "awatch" or (rows["is_store"] > 0) == (point.kind == "watch")
                # The memory of another may be its own, but gdb then sees that nothing changed.
                fits &= image == timeline.image or point.kind == "watch"
                times, tids = rows["time"][fits].astype(np.int64), rows["tid"][fits]
                found.append(np.stack([times, tids * (image == timeline.image), times * 0 + index]))
        times, tids, indices = (whole := np.hstack(found))[:, np.argsort(whole[0], kind="stable")]
        after = stretch.moments_at(times + 1)
        before = np.minimum(stretch.moments_at(times), np.maximum(after - 1, 0))
        return Touches(before, after, tids, indices)


def _span_of(point: Watchpoint) -> range:
    return range(point.address, min(point.address + point.size, 2**64 - 1))
