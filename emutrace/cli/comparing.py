"""What `diff` and `compare` share: their options, their files and their exit status."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.output import Output
from emutrace.cli import options
from emutrace.cli.render.comparison import comparison_text
from emutrace.cli.render.text import most_shown, print_json, quoted, remark
from emutrace.compare.result import Comparison
from emutrace.export.write import refuse_taken_name

DEFAULT_ROWS = 15

comparison_options: Callable[[Any], Any] = options.in_order(
    click.option(
        "--html",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Write a page with sortable tables and flame graphs.",
    ),
    options.limit("functions", DEFAULT_ROWS),
    options.as_json,
)


def require_writable(*paths: Path | None) -> None:
    """Fail before the long work, not after it."""
    for path in filter(None, paths):
        refuse_taken_name(path)
        if not path.is_fifo():
            with Output(path):
                pass


def conclude(
    recordings: Sequence[RecordedRun],
    comparison: Comparison,
    trace: Path | None,
    html: Path | None,
    limit: int | None,
    as_json: bool,
) -> int:
    if html:
        from emutrace.compare.page import write_page

        write_page(recordings, comparison, html)
        remark(f"wrote {quoted(html)}")
    if trace:
        from emutrace.compare.combined_trace import write_combined_trace

        write_combined_trace(recordings, comparison, trace)
        remark(f"wrote all runs as one trace; view it with: emutrace view {quoted(trace)}")
    most = most_shown(limit, DEFAULT_ROWS, as_json)
    if as_json:
        plain = comparison.to_json()
        print_json({**plain, "functions": plain["functions"][:most]})
    else:
        click.echo(comparison_text(comparison, most))
    return 2 if comparison.is_inconclusive else int(comparison.has_finding)
