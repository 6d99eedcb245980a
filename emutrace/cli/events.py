"""emutrace events"""

import json
from dataclasses import asdict
from pathlib import Path

import click

from emutrace.analysis.program_events import Event
from emutrace.base.text import printable
from emutrace.cli import options, reading
from emutrace.cli.render.text import remark
from emutrace.recording import Recording


@click.command(epilog=options.TIME_HELP)
@options.recording
@options.of(Recording.events)
@options.as_json
def command(path: Path, start: int | None, end: int | None, as_json: bool) -> None:
    """List the program's own spans, marks and counters, each as it ends."""
    is_empty = True
    with reading.opened(path, None) as recording:
        for event in recording.events(start=start, end=end):
            is_empty = False
            click.echo(json.dumps(asdict(event)) if as_json else _line(event))
    if is_empty:
        remark("the program announced nothing here: `emutrace header` shows how it can")


def _line(event: Event) -> str:
    length = f" ({event.end - event.time:,} long)" if event.kind == "span" else ""
    args = "".join(f" {key}={value}" for key, value in event.shown_args.items())
    return printable(f"{event.time:>12} {event.tid:>7} {event.kind:<7} {event.name}{args}{length}")
