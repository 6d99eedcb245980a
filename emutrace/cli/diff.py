"""emutrace diff"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from emutrace.analysis.names.resymbolize import add_symbols_to_any
from emutrace.cli import comparing, reading
from emutrace.compare.result import compare


@click.command()
@click.argument("paths", metavar="REC REC...", nargs=-1, type=click.Path(path_type=Path))
@click.option("-o", "--output", metavar="NAME", help="Write all runs to NAME.pftrace.")
@comparing.comparison_options
@reading.symbols
def command(
    paths: tuple[Path, ...], output: str | None, symbols: tuple[str, ...], **shown: Any
) -> int:
    """Compare recordings, and find where they first diverge.

    They may be of different builds and architectures. The exit status is 1 if the runs diverge, or
    differ in their output or exit status, and 2 if a recording lacks work that might differ.
    """
    if len(paths) < 2:
        raise click.UsageError("Give two or more recordings.", click.get_current_context())
    trace = None if output is None else Path(output.removesuffix(".pftrace") + ".pftrace")
    comparing.require_writable(trace, shown["html"])
    with ExitStack() as stack:
        first = stack.enter_context(reading.opened(paths[0], "Comparing"))
        recordings = [
            first,
            *(stack.enter_context(reading.opened(each, None)) for each in paths[1:]),
        ]
        for place in symbols:
            add_symbols_to_any([each.reader for each in recordings], Path(place))
        comparison = compare(recordings)
    first.progress = None
    return comparing.conclude(recordings, comparison, trace, **shown)
