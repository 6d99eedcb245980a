"""Adds a cause to a Perfetto trace: a track for each of its threads, and a flow through all."""

from pathlib import Path

from emutrace.base.output import Output
from emutrace.export import perfetto_fields as field
from emutrace.export.perfetto_packets import Packets
from emutrace.export.protobuf import fixed64
from emutrace.hunt.explain.cause import Cause
from emutrace.hunt.explain.wording import stack_line

FIRST_UUID = FLOW = 1 << 62 | 1 << 60
PIECE_BYTES = 1 << 20


def mark(trace: Path, cause: Cause) -> None:
    """A trace is a list of packets in any order, so these follow the rest."""
    with Output(trace) as output, trace.open("rb") as written:
        while piece := written.read(PIECE_BYTES):
            output.write(piece)
        _write(cause, packets := Packets(output))
        packets.finish()
        output.publish()


def _write(cause: Cause, out: Packets) -> None:
    for pid, tid in dict.fromkeys((each.pid, each.tid) for each in cause.events):
        out.name_track(FIRST_UUID + tid, f"cause: thread {tid}", pid)
    for event in cause.events:
        if event.time is None:
            continue
        fields = (
            field.labels(event.action, "cause"),
            field.annotation("stack", stack_line(event.frames)),
            field.annotation("cause", cause.summary),
            fixed64(field.FLOW_IDS, FLOW),
        )
        track = FIRST_UUID + event.tid
        if event.until:  # An arrow leaves a slice at its end, so it gets one of its own.
            out.event(event.time, track, field.BEGIN, field.labels("delayed", "cause"))
            out.event(event.until, track, field.END)
        out.event(event.time, track, field.INSTANT, *fields)
