"""A program's own events for Perfetto: a track beside each stack, and one for each counter."""

from collections.abc import Sequence

from emutrace.analysis.program_events import Event
from emutrace.base.text import printable
from emutrace.export import perfetto_fields as field
from emutrace.export.perfetto_packets import Packets
from emutrace.export.protobuf import double, message
from emutrace.export.span_edges import nested_edges, track_name

FIRST_UUID = 1 << 62 | 1 << 61


def write_program_events(events: Sequence[Event], out: Packets) -> None:
    uuids: dict[tuple[str, int, bytes], int] = {}
    for time, event, ends in nested_edges(events):
        name, is_counter = printable(event.name), event.kind == "counter"
        counter = name, event.pid, message(field.TRACK_COUNTER)
        track = counter if is_counter else (track_name(event), event.pid, b"")
        if track not in uuids:
            uuids[track] = FIRST_UUID + len(uuids)
            out.name_track(uuids[track], *track)
        if ends:
            out.event(time, uuids[track], field.END)
        elif is_counter:
            value = double(field.COUNTER_VALUE, float(event.args["value"]))
            out.event(time, uuids[track], field.COUNTER, value)
        else:
            kind = field.BEGIN if event.kind == "span" else field.INSTANT
            args = (field.annotation(printable(k), v) for k, v in event.shown_args.items())
            out.event(time, uuids[track], kind, field.labels(name, "program"), *args)
