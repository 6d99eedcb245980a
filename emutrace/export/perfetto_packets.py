"""Gathers Perfetto's packets into runs, which other cores compress while the next are made."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from isal import isal_zlib  # On packets it is several times as fast as zlib, and no larger.

from emutrace.base.output import Output
from emutrace.export import perfetto_fields as field
from emutrace.export.protobuf import message, number, string

RUN_BYTES = 400_000  # A compressed packet should stay under 512 KiB.
THREADS, MOST_WAITING = 2, 16
SHARED_SEQUENCE = 2  # For all but slices. Perfetto reserves 1.


class Packets:
    def __init__(self, output: Output) -> None:
        self._output, self._run = output, bytearray()
        self._pool = ThreadPoolExecutor(THREADS)  # Its threads end when it is dropped.
        self._waiting = deque[Future[bytes]]()

    def add(self, *fields: bytes, sequence: int = SHARED_SEQUENCE) -> None:
        if len(self._run) > RUN_BYTES:
            self._compress()
        self._run += message(field.PACKET, number(field.SEQUENCE, sequence), *fields)

    def add_runs(self, runs: Sequence[memoryview]) -> None:
        """Take encoded packets, which must not change afterwards. Only the last run is short."""
        *whole, rest = runs
        if whole or len(self._run) + len(rest) > RUN_BYTES:
            self._compress(*whole)
        self._run += rest

    def describe(self, uuid: int, *fields: bytes) -> None:
        self.add(message(field.TRACK_DESCRIPTOR, number(field.TRACK_UUID, uuid), *fields))

    def name_track(self, uuid: int, name: str, pid: int | None, *fields: bytes) -> None:
        """With a `pid`, it is shown under that process."""
        parent = b"" if pid is None else number(field.TRACK_PARENT, field.thread_uuid(pid, 0))
        self.describe(uuid, string(field.TRACK_NAME, name), parent, *fields)

    def event(self, time: int, track: int, kind: int, *fields: bytes) -> None:
        head = number(field.EVENT_TYPE, kind), number(field.EVENT_TRACK, track)
        self.add(number(field.TIMESTAMP, time), message(field.TRACK_EVENT, *head, *fields))

    def finish(self) -> None:
        self._compress(most_waiting=0)
        self._pool.shutdown()

    def _compress(self, *more: memoryview, most_waiting: int = MOST_WAITING) -> None:
        for run in (memoryview(self._run), *more):
            self._waiting.append(self._pool.submit(isal_zlib.compress, run, 1))
            while len(self._waiting) > most_waiting:
                packed = self._waiting.popleft().result()
                self._output.write(message(field.PACKET, message(field.COMPRESSED_PACKETS, packed)))
        self._run = bytearray()
