"""emutrace report"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import click

from emutrace.analysis.profile import Caller, FunctionCost, TreeNode
from emutrace.base.errors import EmutraceError
from emutrace.cli import options, reading
from emutrace.cli.render import facts
from emutrace.cli.render.annotated import report_lines
from emutrace.cli.render.text import labelled, most_shown, percent, print_json, remark, table
from emutrace.recording import Recording

DEFAULT_ROWS, DEEPEST = 30, 200


@click.command()
@options.recording
@click.option("--tree", is_flag=True, help="Show the call tree.")
@click.option("--callers", "callee", metavar="F", help="Show who called function F.")
@click.option("--lines", is_flag=True, help="Annotate source, or else assembly, with counts.")
@click.option(
    "--asm", "as_assembly", is_flag=True, help="Annotate assembly in any case; implies --lines."
)
@click.option("--function", metavar="F", help="Annotate only F; implies --lines.")
@click.option(
    "--sort",
    type=click.Choice(["self", "total", "calls"]),
    default="self",
    help="Order the flat report by this column. [default: self]",
)
@options.limit("rows", DEFAULT_ROWS)
@options.of(Recording.tree)
@click.option("--kernel", "space", flag_value="kernel", help="Show only a VM's kernel.")
@click.option("--user", "space", flag_value="user", help="Show only a VM's programs.")
@reading.symbols
@options.as_json
def command(
    path: Path,
    tree: bool,
    callee: str | None,
    lines: bool,
    as_assembly: bool,
    function: str | None,
    sort: str,
    limit: int | None,
    min_percent: float,
    max_depth: int,
    space: str | None,
    symbols: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show what each function cost, in instructions.

    `self` is the function's own; `total` includes what it called, and counts recursion once.
    """
    if max_depth > DEEPEST:
        raise click.UsageError(f"--depth takes at most {DEEPEST}.", click.get_current_context())
    if tree and callee is not None:
        raise click.UsageError("Choose --tree or --callers, not both.", click.get_current_context())
    if space and (tree or callee is not None):
        raise click.UsageError(f"--{space} is for the flat report.", click.get_current_context())
    if lines or as_assembly or function is not None:
        if tree or space or callee is not None:
            problem = "--lines goes with none of --tree, --callers, --kernel and --user."
            raise click.UsageError(problem, click.get_current_context())
        with reading.opened(path, "Reading", symbols) as recording:
            return report_lines(recording, function, as_assembly, limit, as_json)
    rows: Sequence[FunctionCost | Caller]
    with reading.opened(path, "Reading", symbols) as recording:
        if tree:
            key, rows = "tree", recording.tree(min_percent, max_depth)
        elif callee is not None:
            key, rows = "callers", recording.callers(callee)
        else:
            chosen = (each for each in recording.profile() if not space or each.space == space)
            key, rows = "functions", sorted(chosen, key=lambda f: -getattr(f, sort))
        overview, shown = recording.overview, rows[: most_shown(limit, DEFAULT_ROWS, as_json)]
        notes = list(facts.unbounded(recording, _names(shown)))
    for note in notes:
        remark(note)
    if space == "kernel" and space not in overview.spaces:
        raise EmutraceError(f"{path} holds no kernel's code: record with `emutrace vm`")
    whole = overview.instructions
    if as_json:
        print_json({"instructions": whole, "spaces": overview.spaces, key: [*map(asdict, shown)]})
        return
    for line in facts.spaces(overview):
        click.echo(line)
    heads = (
        ("total", "%", "calls", "caller")
        if callee
        else ("self", "%", "total", "%", "calls", "function")
    )
    click.echo("\n".join(table(heads, _cells(shown, whole, ""), len(heads) - 1)))
    if len(shown) < len(rows):
        click.echo(f"... and {len(rows) - len(shown):,} more; -n 0 shows all")


def _names(rows: Sequence[FunctionCost | Caller]) -> Iterator[str]:
    for row in rows:
        yield row.name
        yield from _names(row.children if isinstance(row, TreeNode) else ())


def _cells(rows: Sequence[FunctionCost | Caller], whole: int, indent: str) -> Iterator[list[str]]:
    for row in rows:
        costs = [row.total] if isinstance(row, Caller) else [row.self, row.total]
        numbers = [cell for cost in costs for cell in (f"{cost:,}", percent(cost, whole))]
        yield [*numbers, f"{row.calls:,}", indent + labelled(row.name, row.module) + _also(row)]
        if isinstance(row, TreeNode):
            yield from _cells(row.children, whole, indent + "  ")


def _also(row: FunctionCost | Caller) -> str:
    """The call may have been of a function that was folded into this one. Other aliases, such as
    `__libc_malloc`, would only be noise."""
    aliases = row.aliases if isinstance(row, FunctionCost) else ()
    others = [each for each in aliases if each[:1] != "_" and row.name not in each]
    more = f" and {len(others) - 1:,} more" * (len(others) > 1)
    return f"  (also {others[0]}{more})" if others else ""
