"""emutrace export"""

from pathlib import Path
from typing import Any

import click

from emutrace.cli import options
from emutrace.cli.output import export_notes, opened, plural, quoted, remark
from emutrace.export import FORMATS, format_named


@click.command()
@options.recording
@click.option("-o", "--output", metavar="FILE", help="[default: REC, with the format's ending]")
@click.option(
    "-f", "--format", metavar="FORMAT", help=f"{', '.join(FORMATS)}. [default: by FILE's ending]"
)
@options.start
@options.end
@options.max_slices
@options.clock
@options.symbols
def command(path: Path, output: str | None, symbols: tuple[str, ...], **choices: Any) -> None:
    """Write a trace, a profile or line coverage for another tool.

    T is a place on the time axis, in instructions: the nanoseconds that Perfetto shows.
    """
    with opened(path, "Exporting", symbols) as recording:
        target = output or path.with_suffix(
            format_named(choices["format"] or "perfetto").endings[0]
        )
        exported = recording.export(target, **choices)
    remark(f"wrote {quoted(target)} ({plural(exported.slices, exported.unit)})")
    for note in export_notes(exported, recording):
        remark(note)
