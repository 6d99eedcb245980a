"""Adds memory's counters to the end of a Perfetto trace."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import islice

from emutrace.analysis.counters import MemoryCounter
from emutrace.export import perfetto_fields as fields
from emutrace.export.protobuf import message, number, string
from emutrace.files import Output
from emutrace.text import printable

TRACK_COUNTER, COUNTER_UNIT, IN_BYTES = 8, 3, 3
COUNTER_EVENT, COUNTER_VALUE = 4, 30
FIRST_UUID = 1 << 60 | 1 << 59
DESCRIPTORS = 2  # The sequence that keeps no state.
PACKETS_AT_ONCE = 8192


def write_counters(output: Output, counters: Iterable[MemoryCounter]) -> None:
    packets = (p for uuid, each in enumerate(counters, FIRST_UUID) for p in _packets(uuid, each))
    while run := b"".join(islice(packets, PACKETS_AT_ONCE)):
        packed = message(fields.COMPRESSED_PACKETS, zlib.compress(run, 1))
        output.write(message(fields.PACKET, packed))


def _packets(uuid: int, counter: MemoryCounter) -> Iterator[bytes]:
    sequence = number(fields.SEQUENCE, DESCRIPTORS)
    track = [
        number(fields.TRACK_UUID, uuid),
        string(fields.TRACK_NAME, printable(counter.name)),
        message(TRACK_COUNTER, number(COUNTER_UNIT, IN_BYTES) * counter.counts_bytes),
    ]
    if counter.pid:
        track.append(number(fields.TRACK_PARENT, fields.thread_uuid(counter.pid, 0)))
    yield message(fields.PACKET, sequence, message(fields.TRACK_DESCRIPTOR, *track))
    head = number(fields.EVENT_TYPE, COUNTER_EVENT) + number(fields.EVENT_TRACK, uuid)
    for time, value in zip(counter.times.tolist(), counter.values.tolist(), strict=True):
        event = message(fields.TRACK_EVENT, head, number(COUNTER_VALUE, value))
        yield message(fields.PACKET, sequence, number(fields.TIMESTAMP, time), event)
