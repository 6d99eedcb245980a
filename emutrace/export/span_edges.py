"""Takes a program's spans apart again, for the formats that want a begin and an end."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from emutrace.analysis.program_events import Event

Edge = tuple[int, Event, bool]  # Its time, and whether it is a span's end.


def track_name(event: Event) -> str:
    return "events of " + (f"fibre {event.fibre}" if event.fibre else f"thread {event.tid}")


def nested_edges(events: Sequence[Event]) -> Iterator[Edge]:
    """The events are by time, outermost first. Each stack's edges come in order, and nest."""
    stacks: dict[tuple[int, ...], list[Edge]] = defaultdict(list)
    for event in events:
        ends = stacks[(event.fibre,) if event.fibre else (event.pid, event.tid)]
        while ends and ends[-1][0] <= event.time:
            yield ends.pop()
        yield event.time, event, False
        if event.kind == "span":
            ends.append((min(event.end, ends[-1][0]) if ends else event.end, event, True))
    for ends in stacks.values():
        yield from reversed(ends)
