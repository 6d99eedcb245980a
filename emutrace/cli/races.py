"""emutrace races"""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from pathlib import Path

import click

from emutrace.analysis.races.locks import LockUse
from emutrace.analysis.races.roles import C_LIBRARY
from emutrace.analysis.races.search import NestedLock, Race, RaceReport
from emutrace.analysis.stacks import Frame
from emutrace.base.text import printable
from emutrace.cli import options, reading
from emutrace.cli.render.text import frame_json, most_shown, plural, print_json, remark, stack_lines

DEFAULT_FINDINGS, MOST_FRAMES = 10, 12
START_UP = re.compile(r"(_start|__libc_start_\w+|_*clone3?|start_thread|_*thread_start)$")
DOUBT = "a possible race is one whose machine code would be the same with atomic loads and stores"


@click.command()
@options.recording
@options.limit("races and cycles", DEFAULT_FINDINGS)
@reading.symbols
@options.as_json
def command(path: Path, limit: int | None, symbols: tuple[str, ...], as_json: bool) -> int:
    """Find data races and lock cycles, even in a run that passed.

    It needs a program's recording by `record` or `hunt`. The exit status is 1 if there are any.
    """
    with reading.opened(path, "Executing again", symbols) as recording:
        report = recording.races()
    most = most_shown(limit, DEFAULT_FINDINGS, as_json)
    races, cycles = report.races[:most], report.lock_cycles[:most]
    for gap in report.gaps:
        remark(gap)
    if as_json:
        rows = [[_lock_json(each) for each in cycle] for cycle in cycles]
        print_json({"races": [*map(_race_json, races)], "lock_cycles": rows, "gaps": report.gaps})
    else:
        for heading, *lines in (*map(_race_lines, races), *map(_cycle_lines, cycles)):
            click.secho(printable(heading), bold=True)
            click.echo("".join(f"  {printable(line)}\n" for line in lines))
        is_cut = (races, cycles) != (report.races, report.lock_cycles)
        click.echo(_total(report) + "; -n 0 shows all" * is_cut)
        if not all(each.certain for each in races):
            click.echo(DOUBT)
    return int(bool(report.races or report.lock_cycles))


def _total(report: RaceReport) -> str:
    certain = sum(each.certain for each in report.races)
    counts = {
        "data race": certain,
        "possible race": len(report.races) - certain,
        "lock cycle": len(report.lock_cycles),
    }
    found = [plural(count, noun) for noun, count in counts.items() if count]
    return ", ".join(found) or "no data race and no lock cycle"


def _stack(frames: Sequence[Frame]) -> Iterator[str]:
    """Every stack begins with the same few frames of the C library, which are left out."""
    own = list(dropwhile(lambda x: START_UP.match(x.function) or C_LIBRARY.match(x.module), frames))
    return (f"  {line}" for line in stack_lines(own or frames, MOST_FRAMES))


def _race_lines(race: Race) -> Iterator[str]:
    place = f"{race.symbol} ({race.address:#x})" if race.symbol else f"{race.address:#x}"
    yield f"{'data' if race.certain else 'possible'} race on {place}"
    for each in race.accesses:
        yield f"at {each.time}, thread {each.tid} {'wrote' if each.store else 'read'} it"
        yield from _stack(each.frames)


def _cycle_lines(cycle: Sequence[NestedLock]) -> Iterator[str]:
    yield f"lock cycle of {', '.join(each.holding.lock for each in cycle)}"
    for each in cycle:
        yield f"at {each.holding.time}, thread {each.tid} took {_lock(each.holding)}"
        yield from _stack(each.holding.frames[:-1])
        yield f"and at {each.time}, still holding it, asked for {_lock(each)}"
        yield from _stack(each.frames[:-1])


def _lock(use: LockUse) -> str:
    return use.lock + " to read" * use.shared


def _race_json(race: Race) -> dict[str, object]:
    accesses = [{**vars(x), "frames": [*map(frame_json, x.frames)]} for x in race.accesses]
    return {**vars(race), "address": f"{race.address:#x}", "accesses": accesses}


def _lock_json(use: LockUse) -> dict[str, object]:
    fields = {**vars(use), "address": f"{use.address:#x}", "frames": [*map(frame_json, use.frames)]}
    return {**fields, "holding": _lock_json(use.holding)} if isinstance(use, NestedLock) else fields
