"""The names that a JIT compiler publishes in /tmp/perf-PID.map."""

import re
from bisect import bisect_left, bisect_right
from contextlib import closing, suppress
from pathlib import Path

from emutrace.symbols.elf import OpenFile
from emutrace.symbols.model import NO_LIMIT, Function, Span
from emutrace.text import from_guest

LINE = re.compile(
    rb"^[ \t]*(?:0x)?([0-9a-f]{1,16})[ \t]+(?:0x)?([0-9a-f]{1,16})[ \t]+(\S[^\r\n]*)",
    re.IGNORECASE | re.MULTILINE,
)


class PerfMap:
    """Follows the file as it grows. A later entry replaces what it overlaps."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen = 0  # The file's size at the last reading.
        self._parsed = 0  # Up to its last whole line.
        self._starts: list[int] = []
        self._spans: list[Span] = []  # Sorted and disjoint.

    def function_at(self, address: int) -> tuple[Function | None, int]:
        """The function, and the first address above where the answer may differ for now."""
        with suppress(OSError):
            self._catch_up()
        index = bisect_right(self._starts, address)
        if index and address < (span := self._spans[index - 1]).end:
            return span.function, span.end
        return None, self._starts[index] if index < len(self._starts) else NO_LIMIT

    def _catch_up(self) -> None:
        if self._path.stat().st_size == self._seen:
            return
        with closing(OpenFile(self._path, may_grow=True)) as file:
            if file.size < self._seen:  # Begun anew, as after an exec.
                self._parsed, self._starts, self._spans = 0, [], []
            news = file.read(self._parsed, file.size)
        self._seen = file.size
        whole = news.rfind(b"\n") + 1
        self._parsed += whole
        for start_digits, size_digits, name in LINE.findall(news, 0, whole):
            start, size = int(start_digits, 16), int(size_digits, 16)
            if 0 < size <= NO_LIMIT - start:
                self._add(Span(start, start + size, Function(from_guest(name.rstrip()), start)))

    def _add(self, new: Span) -> None:
        first = max(bisect_right(self._starts, new.start) - 1, 0)
        last = bisect_left(self._starts, new.end)
        old = self._spans[first:last]
        pieces = [
            *(s._replace(end=min(s.end, new.start)) for s in old[:1] if s.start < new.start),
            new,
            *(s._replace(start=new.end) for s in old[-1:] if s.end > new.end),
        ]
        self._spans[first:last] = pieces
        self._starts[first:last] = [piece.start for piece in pieces]
