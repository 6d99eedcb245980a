"""Memory's counters in a Perfetto trace."""

from collections.abc import Container, Iterable

from emutrace.analysis.memory.counters import MemoryCounter
from emutrace.base.text import printable
from emutrace.export import perfetto_fields as field
from emutrace.export.perfetto_packets import Packets
from emutrace.export.protobuf import message, number

COUNTER_UNIT, IN_BYTES, WHOLE_COUNTER_VALUE = 3, 3, 30
FIRST_UUID = 1 << 60 | 1 << 59


def write_counters(counters: Iterable[MemoryCounter], pids: Container[int], out: Packets) -> None:
    """`pids` are the processes that the trace shows."""
    shown = (each for each in counters if each.pid is None or each.pid in pids)
    for uuid, counter in enumerate(shown, FIRST_UUID):
        unit = message(field.TRACK_COUNTER, number(COUNTER_UNIT, IN_BYTES) * counter.counts_bytes)
        out.name_track(uuid, printable(counter.name), counter.pid or None, unit)
        for time, value in zip(counter.times.tolist(), counter.values.tolist(), strict=True):
            out.event(time, uuid, field.COUNTER, number(WHOLE_COUNTER_VALUE, value))
