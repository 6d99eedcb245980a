"""emutrace syscalls"""

import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from emutrace.analysis.syscall_log import Syscall
from emutrace.cli import options, reading
from emutrace.cli.render.text import frame_json, print_json, stack_lines, table
from emutrace.recording import Recording


@click.command(epilog=options.TIME_HELP)
@options.recording
@options.of(Recording.syscalls)
@click.option("-c", "--summary", is_flag=True, help="Count calls and errors by name.")
@reading.symbols
@options.as_json
def command(
    path: Path, summary: bool, symbols: tuple[str, ...], as_json: bool, **given: Any
) -> None:
    """List the syscalls, as strace would, in the order in which they returned."""
    with reading.opened(path, "Reading" if summary else None, symbols) as recording:
        calls = recording.syscalls(**given)
        if not summary:
            for call in calls:
                (_print_json if as_json else _print_text)(call)
            return
        counts = _count(calls)
    if as_json:
        print_json({"syscalls": [{"name": n, "calls": c, "errors": e} for n, c, e in counts]})
    else:
        rows = (
            (f"{count:,}", f"{errors:,}" * bool(errors), name) for name, count, errors in counts
        )
        click.echo("\n".join(table(("calls", "errors", "syscall"), rows, 2)))


def _print_json(call: Syscall) -> None:
    fields = {key: value for key, value in vars(call).items() if key not in ("text", "frames")}
    if call.frames is not None:
        fields["frames"] = [frame_json(frame) for frame in call.frames]
    print_json(fields)


def _print_text(call: Syscall) -> None:
    sys.stdout.write(f"{call.time:>12} {call.tid:>7} {call.text}\n")
    for line in stack_lines(call.frames or ()):
        sys.stdout.write(f"{'':22}{line}\n")


def _count(calls: Iterable[Syscall]) -> list[tuple[str, int, int]]:
    counts, errors = Counter[str](), Counter[str]()
    for call in calls:
        counts[call.name] += 1
        errors[call.name] += bool(call.error)
    return [(name, count, errors[name]) for name, count in counts.most_common()]
