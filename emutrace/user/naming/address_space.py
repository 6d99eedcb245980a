"""What is where, in one process, now."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class AddressSpace(Generic[T]):
    def __init__(self, parent: "AddressSpace[T] | None" = None) -> None:
        self._ranges: list[tuple[int, int, T]] = list(parent._ranges) if parent else []
        self._starts: list[int] = list(parent._starts) if parent else []

    def __iter__(self) -> Iterator[T]:
        return (value for _, _, value in self._ranges)

    def put(self, start: int, end: int, value: T | None) -> None:
        """Cover a range, or with None uncover it."""
        first, last = bisect_right(self._starts, start), bisect_left(self._starts, end)
        if first and self._ranges[first - 1][1] > start:
            first -= 1
        covered, new = self._ranges[first:last], []
        if covered and covered[0][0] < start:
            new.append((covered[0][0], start, covered[0][2]))
        if value is not None:
            new.append((start, end, value))
        if covered and covered[-1][1] > end:
            new.append((end, *covered[-1][1:]))
        self._ranges[first:last] = new
        self._starts[first:last] = [each[0] for each in new]

    def range_at(self, address: int) -> tuple[int, int, T] | None:
        index = bisect_right(self._starts, address)
        return self._ranges[index - 1] if index and address < self._ranges[index - 1][1] else None

    def at(self, address: int) -> T | None:
        return found[2] if (found := self.range_at(address)) else None
