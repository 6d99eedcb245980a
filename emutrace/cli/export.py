"""emutrace export"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from emutrace.cli import options, reading
from emutrace.cli.render.text import export_notes, plural, quoted, remark
from emutrace.export import format_named
from emutrace.export.timeline import Exported
from emutrace.recording import Recording


@click.command(epilog=options.TIME_HELP)
@options.recording
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write FILE, or - for stdout. [default: REC, with the format's ending]",
)
@options.of(Recording.export)
@reading.symbols
def command(path: Path, output: str | None, symbols: tuple[str, ...], **choices: Any) -> None:
    """Write a trace, a profile or line coverage for another tool."""
    with reading.opened(path, "Exporting", symbols) as recording:
        ending = format_named(choices["format"] or "perfetto").endings[0]
        # The plain name goes with the hunt's own recording.
        target = output or path.with_suffix(".bundle" * (path.suffix == ".bundle") + ending)
        if output == "-":
            exported = _to_stdout(recording, choices)
        else:
            exported = recording.export(target, **choices)
            remark(f"wrote {quoted(target)} ({plural(exported.slices, exported.unit)})")
    for note in export_notes(exported, recording):
        remark(note)


def _to_stdout(recording: Recording, choices: dict[str, Any]) -> Exported:
    if not choices["format"]:
        raise click.UsageError("With -o -, name a format with -f.", click.get_current_context())
    with TemporaryDirectory() as folder:
        draft = Path(folder, "export")
        exported = recording.export(draft, **choices)
        with draft.open("rb") as written:
            shutil.copyfileobj(written, sys.stdout.buffer)
    return exported
