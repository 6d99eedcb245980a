"""emutrace memory"""

from pathlib import Path
from typing import Any

import click

from emutrace.analysis.memory.contents import Contents
from emutrace.cli import options, reading
from emutrace.cli.render.text import plural, print_json, remark
from emutrace.cli.who_wrote import THREAD_ORDER
from emutrace.recording import Recording
from emutrace.replay.withheld import stars

ROW_BYTES = 16


@click.command(epilog=f"{options.PLACE_HELP}\n\n{options.TIME_HELP}")
@options.recording
@click.argument("place")
@options.of(Recording.memory)
@reading.symbols
@options.as_json
def command(path: Path, place: str, symbols: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Show the bytes of PLACE at a moment.

    It needs a recording made by `record`. One made with --mem knows only the bytes that loads and
    stores have shown. An offset or an address is 64 bytes, unless sized.
    """
    with reading.opened(path, "Searching", symbols) as recording:
        found = recording.memory(place, **given)
        gaps = recording.access_gaps(hex(found.address), size=len(found.data), pid=found.pid)
        if found.is_exact:
            gaps = list(stars(recording.withheld))
        is_unordered = len(found.tids) > 1 and not recording.orders_threads
    cells = [
        f"{b:02x}" if known else "??" for b, known in zip(found.data, found.known, strict=True)
    ]
    if as_json:
        where = {"time": found.time, "pid": found.pid, "address": f"{found.address:#x}"}
        uncertain = [offset for offset, flag in enumerate(found.uncertain) if flag]
        shown = {"size": len(cells), "bytes": "".join(cells), "uncertain": uncertain}
        print_json({**where, **shown, "access_gaps": gaps})
    else:
        _print(found, cells)
    for note in [*gaps, *[THREAD_ORDER] * is_unordered]:
        remark(note)


def _print(found: Contents, cells: list[str]) -> None:
    owner = "the kernel" if found.pid is None else f"process {found.pid}"
    known = f"{sum(found.known):,} of {plural(len(cells), 'byte')} known"
    if doubts := sum(found.uncertain):
        known += f"; {doubts:,} marked * may have another value"
    marked = [cell + " *"[flag] for cell, flag in zip(cells, found.uncertain, strict=True)]
    click.secho(f"at {found.time}, in {owner}: {known}", bold=True)
    for at in range(0, len(cells), ROW_BYTES):
        text = "".join(chr(b) if 32 <= b < 127 else "." for b in found.data[at : at + ROW_BYTES])
        row = "".join(marked[at : at + ROW_BYTES])
        click.echo(f"{found.address + at:#x}  {row:<{3 * ROW_BYTES}} {text}")
