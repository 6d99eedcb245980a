"""A program's own events for Perfetto: a track beside each stack, and one for each counter."""

from collections.abc import Callable, Sequence

from emutrace.analysis.program_events import Event
from emutrace.base.text import printable
from emutrace.export import perfetto_fields as field
from emutrace.export.protobuf import double, message, number, string
from emutrace.export.span_edges import nested_edges

FIRST_UUID = 1 << 62 | 1 << 61
CATEGORY = string(field.CATEGORIES, "program")


def write_program_events(events: Sequence[Event], packet: Callable[..., None]) -> None:
    """`packet` takes the fields of one."""
    uuids: dict[tuple[bytes, ...], int] = {}

    def track_of(event: Event) -> int:
        description = _description(event)
        if description not in uuids:
            uuids[description] = FIRST_UUID + len(uuids)
            uuid = number(field.TRACK_UUID, uuids[description])
            packet(message(field.TRACK_DESCRIPTOR, uuid, *description))
        return uuids[description]

    for time, event, ends in nested_edges(events):
        track = number(field.EVENT_TRACK, track_of(event))
        body = number(field.EVENT_TYPE, field.END) if ends else _opening(event)
        packet(number(field.TIMESTAMP, time), message(field.TRACK_EVENT, track, body))


def _description(event: Event) -> tuple[bytes, ...]:
    process = number(field.TRACK_PARENT, field.thread_uuid(event.pid, 0))
    if event.kind == "counter":
        name = string(field.TRACK_NAME, printable(event.name))
        return process, name, message(field.TRACK_COUNTER)
    owner = f"fibre {event.fibre}" if event.fibre else f"thread {event.tid}"
    return process, string(field.TRACK_NAME, f"events of {owner}")


def _opening(event: Event) -> bytes:
    if event.kind == "counter":
        value = double(field.COUNTER_VALUE, float(event.args["value"]))
        return number(field.EVENT_TYPE, field.COUNTER) + value
    kind = number(field.EVENT_TYPE, field.BEGIN if event.kind == "span" else field.INSTANT)
    args = (field.annotation(printable(key), value) for key, value in event.shown_args.items())
    return b"".join([kind, CATEGORY, string(field.EVENT_NAME, printable(event.name)), *args])
