"""emutrace who-wrote"""

import json
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import click

from emutrace.analysis.writes import Write
from emutrace.cli import options
from emutrace.cli.output import frame_json, opened, plural, remark, stack_lines
from emutrace.text import printable

DEFAULT_WRITES, PREVIEW_BYTES = 10, 32
THREAD_ORDER = "the order between threads is known only where syscalls came between their accesses"


@click.command("who-wrote", epilog=f"{options.PLACE_HELP}\n\n{options.TIME_HELP}")
@options.recording
@click.argument("place")
@options.at
@options.size
@options.pid
@options.limit("writes", DEFAULT_WRITES)
@options.symbols
@options.as_json
def command(
    path: Path, place: str, limit: int | None, symbols: tuple[str, ...], as_json: bool, **given: Any
) -> None:
    """Show the writes to PLACE, newest first, with their values and stacks.

    It needs a recording made with --mem. An offset or an address is one byte, unless sized.
    """
    most = options.most_shown(limit, DEFAULT_WRITES, as_json)
    threads: set[tuple[int, int]] = set()
    with opened(path, None if sys.stdout.isatty() else "Searching", symbols) as recording:
        writes, gaps = recording.who_wrote(place, **given), recording.access_gaps()
        shown = _noting_threads(islice(writes, most), threads)
        if as_json:
            _print_json(shown, gaps)
        else:
            count = sum(map(_print, shown))
            if not count:
                click.echo(printable(f"no recorded write touched {place}"))
            elif count == most:
                click.echo("... there may be earlier ones; -n 0 shows all")
        is_unordered = len(threads) > len(dict(threads)) and not recording.orders_threads
    for note in [*gaps, *[THREAD_ORDER] * is_unordered]:
        remark(note)


def _noting_threads(writes: Iterable[Write], threads: set[tuple[int, int]]) -> Iterator[Write]:
    for write in writes:
        threads.add((write.pid, write.tid))
        yield write


def _print_json(writes: Iterable[Write], gaps: list[str]) -> None:
    """There may be more than memory holds."""
    sys.stdout.write(f'{{"access_gaps": {json.dumps(gaps)}, "writes": [')
    for index, write in enumerate(writes):
        fields = {
            **{name: value for name, value in vars(write).items() if name != "data"},
            "address": f"{write.address:#x}",
            "bytes": None if write.data is None else write.data.hex(),
            "frames": [frame_json(frame) for frame in write.frames],
        }
        sys.stdout.write(", " * bool(index) + json.dumps(fields))
    sys.stdout.write("]}\n")


def _print(write: Write) -> int:
    place = f"{write.address:#x}" + (f" <{write.symbol}>" if write.symbol else "")
    heading = (
        f"at {write.time}, process {write.pid}, thread {write.tid} wrote "
        f"{plural(write.size, 'byte')} to {place}: {_value(write)}"
    )
    click.secho(printable(heading), bold=True)
    for line in stack_lines(write.frames):
        click.echo(f"  {line}")
    return 1


def _value(write: Write) -> str:
    if write.data is None:
        return "a value that could not be read"
    start, more = write.data[:PREVIEW_BYTES], "..." * (write.size > PREVIEW_BYTES)
    text = start.rstrip(b"\0").decode("latin-1")
    is_text = len(text) > 3 and text.isascii() and text.replace("\n", "").isprintable()
    if write.value is None:
        return (repr(start)[1:] if is_text else start.hex(" ")) + more
    note = f" ({text!r})" if is_text else f" ({write.value})" * (9 < write.value < 2**32)
    return f"{write.value:#x}{note}"
