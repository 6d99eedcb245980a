"""Finds where functions start in code that has neither symbols nor unwind records.

Only those that are called directly, or that a jump plainly leads to, can be found. So a piece may
hold several functions, but a jump from one piece to another is a tail call."""

import numpy as np

from emutrace.arch import symbol_quirks


def piece_starts(machine: int, code: bytes) -> list[int]:
    """Give offsets, in order. The first is 0."""
    if not (transfers := symbol_quirks(machine).transfers) or len(code) < 4:
        return [0]
    offsets, distances, calls, jumps, frees_frame = transfers(code)
    targets = offsets + distances
    is_inside = np.isin(targets, offsets)
    starts = np.union1d([0], targets[is_inside & (calls | jumps & np.roll(frees_frame, 1))])
    crosses = np.searchsorted(starts, offsets, "right") != np.searchsorted(starts, targets, "right")
    return [int(each) for each in np.union1d(starts, targets[is_inside & jumps & crosses])]
