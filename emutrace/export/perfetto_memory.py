"""Memory's counters in a Perfetto trace."""

from collections.abc import Callable, Container, Iterable

from emutrace.analysis.memory.counters import MemoryCounter
from emutrace.base.text import printable
from emutrace.export import perfetto_fields as field
from emutrace.export.protobuf import message, number, string

COUNTER_UNIT, IN_BYTES, WHOLE_COUNTER_VALUE = 3, 3, 30
FIRST_UUID = 1 << 60 | 1 << 59


def write_counters(
    counters: Iterable[MemoryCounter], pids: Container[int], packet: Callable[..., None]
) -> None:
    """`pids` are the processes that the trace shows."""
    shown = (each for each in counters if each.pid is None or each.pid in pids)
    for uuid, counter in enumerate(shown, FIRST_UUID):
        track = [
            number(field.TRACK_UUID, uuid),
            string(field.TRACK_NAME, printable(counter.name)),
            message(field.TRACK_COUNTER, number(COUNTER_UNIT, IN_BYTES) * counter.counts_bytes),
        ]
        if counter.pid:
            track.append(number(field.TRACK_PARENT, field.thread_uuid(counter.pid, 0)))
        packet(message(field.TRACK_DESCRIPTOR, *track))
        head = number(field.EVENT_TYPE, field.COUNTER) + number(field.EVENT_TRACK, uuid)
        for time, value in zip(counter.times.tolist(), counter.values.tolist(), strict=True):
            event = message(field.TRACK_EVENT, head, number(WHOLE_COUNTER_VALUE, value))
            packet(number(field.TIMESTAMP, time), event)
