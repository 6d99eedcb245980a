"""Follows the perf map and the jitdumps of one process, and notes when each name appeared."""

import os
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path

from emutrace.analysis.names.jit_names import AT_THE_END, Announced
from emutrace.base.intervals import IntervalMap
from emutrace.symbols.open_file import open_regular
from emutrace.symbols.perf_map import JitDump, JitFunction, PerfMap

OVERLAP = 256  # What is read twice, to see that a file has only grown.
SECOND = 10**9
BUFFER_BYTES = 512  # A file of whole buffers may end in the middle of a name.


class _GrowingFile:
    def __init__(self, parser: type[PerfMap] | type[JitDump]) -> None:
        self._new_parser, self._parser = parser, parser()
        self._seen = bytearray()
        self._file: FileIO | None = None
        self._inode: int | None = None

    def open(self, paths: Iterable[Path], inode: int | None) -> None:
        """Take the first path that leads to that inode."""
        for path in paths:
            with suppress(OSError):
                file = open_regular(path, inode)
                self.close()
                self._file, inode = file, os.fstat(file.fileno()).st_ino
                if inode != self._inode:
                    self._inode, self._seen, self._parser = inode, bytearray(), self._new_parser()
                return

    def news(self, size: int | None = None) -> list[JitFunction]:
        """Read on to a size that it has grown to. Without one, it may have changed anywhere."""
        if self._file is None or (size is not None and size <= len(self._seen)):
            return []
        start = 0 if size is None else max(len(self._seen) - OVERLAP, 0)
        data = os.pread(self._file.fileno(), min(size or self.size, self.size) - start, start)
        if not data.startswith(self._seen[start:]):
            if start:
                return self.news()
            self._seen, self._parser = bytearray(), self._new_parser()
        more = data[len(self._seen) - start :]
        self._seen += more
        return self._parser.feed(more)

    def last_line(self) -> list[JitFunction]:
        return self._parser.feed(b"\n") if len(self._seen) % BUFFER_BYTES else []

    @property
    def is_open(self) -> bool:
        return self._file is not None

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size if self._file else 0

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


class JitFiles:
    """Times are as in a History."""

    def __init__(self, on_host: Callable[[str], Path]) -> None:
        self._on_host = on_host
        self.latest = IntervalMap[JitFunction]()
        self._map, self._dumps = _GrowingFile(PerfMap), dict[int, _GrowingFile]()
        self._announced: list[Announced] = []
        self._ahead = deque[JitFunction]()  # We have read them sooner than we get to their time.
        self._host_times, self._times = list[int](), list[int]()
        self._opened_ns = 2**64  # The first dump. A record may have been stamped a little before.

    def inherit(self, parent: "JitFiles") -> None:
        self.latest = parent.latest.copy()

    @property
    def has_map(self) -> bool:
        return self._map.is_open

    @property
    def has_dump(self) -> bool:
        return bool(self._dumps)

    def on_map(self, pid: int, tid: int, inode: int, now: int, is_stale: bool) -> None:
        """The process waits. What was there before it began is of an earlier one with its pid."""
        self._add(self._map.news(), now)
        path = _map_path(pid)
        self._map.open((Path(f"/proc/{tid}/root{path}"), self._on_host(path)), inode)
        if is_stale:
            self._map.news(), self._map.last_line()
        self._add(self._map.news(), now)

    def on_dump(self, link: Path, path: str, inode: int) -> None:
        self._opened_ns = min(self._opened_ns, time.monotonic_ns() - SECOND)
        self._dumps.setdefault(inode, _GrowingFile(JitDump)).open(
            [link, self._on_host(path)], inode
        )

    def on_block(self, host_ns: int, map_size: int, now: int) -> None:
        self._add(self._map.news(map_size), now)
        if self._dumps:
            self._host_times.append(host_ns)
            self._times.append(now)
            for dump in self._dumps.values():
                self._ahead += dump.news(dump.size)
            while self._ahead and not host_ns < self._ahead[0].written_ns <= time.monotonic_ns():
                self._add([self._ahead.popleft()], now)

    def close(self) -> None:
        self._add(self._map.news(), AT_THE_END)
        self._map.close()
        for dump in self._dumps.values():
            self._add([*self._ahead, *dump.news()], AT_THE_END)
            self._ahead.clear()
            dump.close()

    def all_names(self, pid: int | None) -> list[Announced]:
        """With a pid, look once more for a map that another process has written for it."""
        self.close()
        if pid is not None:
            self._map.open([self._on_host(_map_path(pid))], None)
            self.close()
        self._add(self._map.last_line(), AT_THE_END)
        return sorted(map(self._as_written, self._announced), key=lambda each: each.time)

    def _add(self, functions: Iterable[JitFunction], now: int) -> None:
        for each in functions:
            self._announced.append(Announced(now, each))
            self.latest.put(each.start, each.end, each)

    def _as_written(self, name: Announced) -> Announced:
        """A jitdump is buffered, but its records have times. Not all are by our clock."""
        written = name.function.written_ns
        index = bisect_left(self._host_times, written)
        is_usable = index < len(self._times) and written >= self._opened_ns
        return name._replace(time=self._times[index]) if is_usable else name


def _map_path(pid: int) -> str:
    return f"/tmp/perf-{pid}.map"
