"""What is at an address. An interval includes its start and not its end."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, TypeVar

PAGE = 4096  # Of every guest.
ADDRESS_SPACE = 1 << 64
NO_LIMIT = ADDRESS_SPACE - 1  # The end of an answer that holds for every higher address.

T = TypeVar("T")


def interval_at(starts: Sequence[int], address: int) -> tuple[int, int, int]:
    """For a sorted table whose rows each reach up to the next: the row, its start and its end.
    Before the first comes row -1."""
    after = bisect_right(starts, address)
    end = starts[after] if after < len(starts) else NO_LIMIT
    return after - 1, starts[after - 1] if after else 0, end


class IntervalMap(Generic[T]):
    """A later interval covers an earlier one. Neighbours that hold the very same object join."""

    def __init__(self, intervals: Iterable[tuple[int, int, T]] = ()) -> None:
        self._edges: list[int] = []
        self._values: list[T | None] = [None]  # Before each edge, and after the last.
        for interval in intervals:
            self.put(*interval)

    def copy(self) -> "IntervalMap[T]":
        twin = IntervalMap[T]()
        twin._edges, twin._values = self._edges[:], self._values[:]
        return twin

    def put(self, start: int, end: int, value: T | None) -> None:
        """Cover an interval, or with None uncover it."""
        if start < end:
            first, last = bisect_left(self._edges, start), bisect_right(self._edges, end)
            before, after = self._values[first], self._values[last]
            begins, ends = value is not before, value is not after
            self._edges[first:last] = [start] * begins + [end] * ends
            self._values[first + 1 : last + 1] = [value] * begins + [after] * ends

    def at(self, address: int) -> T | None:
        return self._values[bisect_right(self._edges, address)]

    def around(self, address: int) -> tuple[int, int, T | None]:
        """The interval that holds an address, or else the gap."""
        row, start, end = interval_at(self._edges, address)
        return start, end, self._values[row + 1]

    def within(self, start: int = 0, end: int = ADDRESS_SPACE) -> Iterator[tuple[int, int, T]]:
        """The intervals in order, cut to fit."""
        edges = self._edges
        for index in range(bisect_right(edges, start), bisect_left(edges, end) + 1):
            if start < end and (value := self._values[index]) is not None:
                yield max(edges[index - 1], start), min(edges[index], end), value
