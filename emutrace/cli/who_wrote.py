"""emutrace who-wrote"""

import json
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import click

from emutrace.analysis.memory.writes import Write
from emutrace.base.text import printable
from emutrace.cli import options, reading
from emutrace.cli.render.text import frame_json, most_shown, plural, remark, stack_lines
from emutrace.recording import Recording

DEFAULT_WRITES, PREVIEW_BYTES = 10, 32
MOST_IN_DOUBT = 40  # In text, past the limit.
THREAD_ORDER = (
    "the order between threads follows from their syscalls, not from their times; "
    "where it is unknown, that is marked"
)
BY_KERNEL = "the kernel writes a signal's frame, on the stack where the handler then runs"


@click.command("who-wrote", epilog=f"{options.PLACE_HELP}\n\n{options.TIME_HELP}")
@options.recording
@click.argument("place")
@options.of(Recording.who_wrote)
@options.limit("writes", DEFAULT_WRITES)
@reading.symbols
@options.as_json
def command(
    path: Path, place: str, limit: int | None, symbols: tuple[str, ...], as_json: bool, **given: Any
) -> None:
    """Show the writes to PLACE, newest first, with their values and stacks.

    It needs a recording made by `record`, or with --mem. An offset or an address is one byte,
    unless sized. Every write that may be the last is shown, whatever -n says.
    """
    most = most_shown(limit, DEFAULT_WRITES, as_json)
    notes: dict[str, None] = {}
    with reading.opened(path, None if sys.stdout.isatty() else "Searching", symbols) as recording:
        writes = recording.who_wrote(place, **given)
        gaps = recording.access_gaps(place, size=given["size"], pid=given["pid"])
        shown = _noted(_first(writes, most), notes, recording.orders_threads)
        if as_json:
            _print_json(shown, gaps)
        else:
            _print_all(shown, place, most)
    for note in [*gaps, *notes]:
        remark(note)


def _first(writes: Iterable[Write], most: int | None) -> Iterator[Write]:
    for count, write in enumerate(writes, 1):
        if most is not None and count > most and not write.may_be_last:
            return
        yield write
        if count == most and not (write.may_be_last and write.unordered):
            return


def _noted(writes: Iterable[Write], notes: dict[str, None], is_ordered: bool) -> Iterator[Write]:
    tids: dict[int, int] = {}
    for write in writes:
        if not is_ordered and (
            write.unordered or tids.setdefault(write.pid, write.tid) != write.tid
        ):
            notes[THREAD_ORDER] = None
        if write.signal is not None:
            notes[BY_KERNEL] = None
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


def _print_all(writes: Iterator[Write], place: str, most: int | None) -> None:
    count = sum(map(_print, islice(writes, most and most + MOST_IN_DOUBT)))
    if not count:
        click.echo(printable(f"no recorded write touched {place}"))
    elif rest := sum(1 for _ in writes):
        click.echo(f"... {rest:,} more may be the last; --json shows all, and --tid narrows them")
    elif most and count >= most:
        click.echo("... there may be earlier ones; -n 0 shows all")


def _print(write: Write) -> int:
    place = f"{write.address:#x}" + (f" <{write.symbol}>" if write.symbol else "")
    thread, size = f"process {write.pid}, thread {write.tid}", plural(write.size, "byte")
    heading = f"at {write.time}, {thread} wrote {size} to {place}: {_value(write)}"
    if write.unknown_writer:
        heading = (
            f"before {write.time}, an unknown writer changed {size} at {place}: {_value(write)}"
        )
    if write.unordered:
        heading += " [may be the last]" if write.may_be_last else " [order unknown]"
    click.secho(printable(heading), bold=True)
    if write.unknown_writer:
        click.echo(f"  a load by {thread} then found a value that no recorded write explains")
    for line in stack_lines(write.frames):
        click.echo(f"  {line}")
    return 1


def _value(write: Write) -> str:
    if write.data is None:
        return "new contents" if write.syscall else "a value that is withheld or could not be read"
    start, more = write.data[:PREVIEW_BYTES], "..." * (write.size > PREVIEW_BYTES)
    text = start.rstrip(b"\0").decode("latin-1")
    is_text = len(text) > 3 and text.isascii() and text.replace("\n", "").isprintable()
    if write.value is None:
        return (repr(start)[1:] if is_text else start.hex(" ")) + more
    note = f" ({text!r})" if is_text else f" ({write.value})" * (9 < write.value < 2**32)
    return f"{write.value:#x}{note}"
