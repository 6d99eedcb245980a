"""Which file is mapped where, in one process, now."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple


class Mapping(NamedTuple):
    start: int
    end: int
    base: int  # The address at which the file's first byte would lie.
    path: str


class AddressSpace:
    def __init__(self, parent: "AddressSpace | None" = None) -> None:
        self._mappings: list[Mapping] = list(parent._mappings) if parent else []
        self._starts: list[int] = list(parent._starts) if parent else []

    def map(self, start: int, end: int, file_offset: int, path: str) -> None:
        """Cover a range with a file, or with anonymous memory if `path` is empty."""
        first, last = bisect_right(self._starts, start), bisect_left(self._starts, end)
        if first and self._mappings[first - 1].end > start:
            first -= 1
        covered, new = self._mappings[first:last], []
        if covered and covered[0].start < start:
            new.append(covered[0]._replace(end=start))
        if path:
            new.append(Mapping(start, end, start - file_offset, path))
        if covered and covered[-1].end > end:
            new.append(covered[-1]._replace(start=end))
        self._mappings[first:last] = new
        self._starts[first:last] = [each.start for each in new]

    def at(self, address: int) -> Mapping | None:
        index = bisect_right(self._starts, address)
        return (
            self._mappings[index - 1] if index and address < self._mappings[index - 1].end else None
        )
