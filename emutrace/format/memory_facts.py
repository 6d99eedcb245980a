"""What a recording knows of its processes' memory without a playback."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.format import chunks
from emutrace.format.shapes import Word, require
from emutrace.format.shapes import within as within_bounds

SAMPLE = np.dtype([("time", "<u8"), ("value", "<i8"), ("process_image", "<u4"), ("series", "<u4")])

Samples = NDArray[Any]


class Series(IntEnum):
    MAPPED = 0
    LOADED = 1  # So far, as is the next.
    STORED = 2


class SharedMapping(NamedTuple):
    process_image: int
    start: int
    end: int
    first: int  # What its first byte is called in all the mappings that share it.
    since: int
    until: int = 2**64 - 1


Number = Annotated[int, within_bounds(0, 2**64 - 1)]


@dataclass(eq=False, repr=False)
class _StoredMemoryFacts:
    placements: list[tuple[Word, Word]]
    forks: list[tuple[Word, tuple[Word, int]]]
    starts: list[tuple[Word, int]]
    shared: list[tuple[Word, Number, Number, Number, Number, Number]] = field(default_factory=list)
    stale: list[tuple[Number, Number]] = field(default_factory=list)
    lent: list[tuple[Word, Number]] = field(default_factory=list)


@dataclass
class MemoryFacts:
    # Pairs of a process image and code that it ran.
    placements: set[tuple[int, int]] = field(default_factory=set)
    forks: dict[int, tuple[int, int]] = field(default_factory=dict)  # The parent, and when.
    starts: dict[int, int] = field(default_factory=dict)  # When each process image was first seen.
    samples: Samples = field(default_factory=lambda: np.empty(0, SAMPLE))
    shared: list[SharedMapping] = field(default_factory=list)
    # The starts and ends of private mappings whose file was written afterwards.
    stale: set[tuple[int, int]] = field(default_factory=set)
    lent: dict[int, int] = field(default_factory=dict)  # A process image's first ioctl to a driver.

    def pack(self) -> bytes:
        tables = {
            "placements": sorted(self.placements),
            "forks": list(self.forks.items()),
            "starts": list(self.starts.items()),
            "shared": self.shared,
            "stale": sorted(self.stale),
            "lent": list(self.lent.items()),
        }
        return chunks.pack(chunks.to_json(tables), self.samples.tobytes())

    @classmethod
    def unpack(cls, parts: Sequence[bytes]) -> "MemoryFacts":
        tables, (samples,) = chunks.tables(parts, _StoredMemoryFacts, SAMPLE)
        samples = samples[samples["series"] < len(Series)]  # A later release may have more.
        shared = [SharedMapping(*each) for each in tables.shared]
        require(all(each.first + each.end - each.start < 2**63 for each in shared))
        known = set(tables.placements), dict(tables.forks), dict(tables.starts)
        return cls(*known, samples, shared, set(tables.stale), dict(tables.lent))


def thinned(samples: Samples, most: int) -> Samples:
    """Sort by process image, series and time. Past `most`, keep the last of each time step."""
    samples = samples[np.lexsort((samples["time"], samples["series"], samples["process_image"]))]
    span = int(np.ptp(samples["time"])) if len(samples) else 0
    step = span // (4 * most) + 1
    while len(samples) > most and step <= 2 * span:
        steps = samples["time"] // np.uint64(step)
        keys = np.stack([samples["process_image"], samples["series"], steps])
        samples = samples[np.append((keys[:, 1:] != keys[:, :-1]).any(axis=0), True)]
        step *= 2
    return samples


def within(samples: Samples, start: int, end: int) -> Samples:
    """Mappings made before the window still hold in it. `samples` are sorted as by `thinned`."""
    samples = samples[samples["time"] < end]
    keys, is_early = samples[["process_image", "series"]], samples["time"] < start
    is_last_early = is_early & np.append((keys[1:] != keys[:-1]) | ~is_early[1:], True)[: len(keys)]
    kept = samples[~is_early | is_last_early]
    kept["time"] = np.maximum(kept["time"], start)
    return np.asarray(kept)
