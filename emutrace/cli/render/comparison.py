"""A comparison, as tables and a verdict."""

from collections.abc import Iterator
from itertools import zip_longest

from emutrace.base.text import printable
from emutrace.cli.render.divergence import divergence_lines
from emutrace.cli.render.text import quoted, table
from emutrace.compare.result import Comparison
from emutrace.compare.wording import no_divergence, ratio, suspects

SYSCALL_ROWS, LINE_WIDTH = 10, 160


def comparison_text(comparison: Comparison, most: int | None) -> str:
    sections = (
        _runs(comparison),
        _counts(comparison, "", comparison.totals()),
        _functions(comparison, most),
        _syscalls(comparison),
        _output(comparison),
        _verdict(comparison),
    )
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _runs(comparison: Comparison) -> Iterator[str]:
    rows = (
        (run.label, run.arch, ", ".join(run.compilers) or "-", run.ending, run.recording)
        for run in comparison.runs
    )
    programs = (quoted(*run.command[:1]) for run in comparison.runs)
    heads = ("run", "arch", "compiler", "exit status", "recording", "program")
    return table(heads, [(*row, program) for row, program in zip(rows, programs, strict=True)], 0)


def _counts(comparison: Comparison, title: str, rows: list[tuple[str, list[int]]]) -> Iterator[str]:
    labels = [run.label for run in comparison.runs]
    heads = (*labels, *(f"{each}/A" for each in labels[1:]), title)
    cells = (
        (*(f"{each:,}" for each in counts), *(ratio(counts[0], each) for each in counts[1:]), name)
        for name, counts in rows
    )
    return table(heads, cells, len(heads) - 1)


def _functions(comparison: Comparison, most: int | None) -> Iterator[str]:
    labels, shown = [run.label for run in comparison.runs], comparison.functions[:most]
    heads = [
        *(f"self {each}" for each in labels),
        *(f"{each}/A" for each in labels[1:]),
        *(f"{column} {each}" for column in ("total", "calls") for each in labels),
    ]
    rows = (
        (
            *(f"{side.self:,}" for side in row.sides),
            *(ratio(row.sides[0].self, side.self) for side in row.sides[1:]),
            *(f"{side.total:,}" for side in row.sides),
            *(f"{'*' * side.inlined}{side.calls:,}" for side in row.sides),
            row.name if row.space == "user" else f"{row.name}  ({row.space})",
        )
        for row in shown
    )
    yield from table([*heads, "function"], rows, len(heads))
    if any(side.inlined for row in shown for side in row.sides):
        yield "* inlined: its instructions count, but not as calls"
    if len(shown) < len(comparison.functions):
        yield f"... and {len(comparison.functions) - len(shown):,} more; -n 0 shows all"


def _syscalls(comparison: Comparison) -> Iterator[str]:
    rows = [row for row in comparison.syscall_rows() if len(set(row[1])) > 1]
    if rows:
        yield from _counts(comparison, "syscalls that differ", rows[:SYSCALL_ROWS])
    if len(rows) > SYSCALL_ROWS:
        yield f"... and {len(rows) - SYSCALL_ROWS} more; --json has all"


def _output(comparison: Comparison) -> Iterator[str]:
    runs, differing = [run for run in comparison.runs if run.whole], comparison.differing_streams()
    is_seen = len(runs) == len(comparison.runs) and all(
        run.syscalls and run.complete for run in runs
    )
    if is_seen and not differing:
        is_whole = all(each.is_whole for run in runs for each in run.streams.values())
        yield "The output is the same" + (
            "." if is_whole else ", as far as the recordings hold it."
        )
    for name in differing:
        texts = [run.streams[name].text().split("\n") for run in runs]
        lines = next((each for each in zip_longest(*texts) if len(set(each)) > 1), ())
        yield f"{name} differs" + (":" if lines else ", past the part that was kept.")
        for run, line in zip(runs, lines, strict=False):
            yield printable(f"  {run.label}: {(line or '(nothing)')[:LINE_WIDTH]}")


def _verdict(comparison: Comparison) -> Iterator[str]:
    for other, divergence in enumerate(comparison.divergences, 1):
        if divergence:
            yield from divergence_lines(divergence, ("A", comparison.runs[other].label))
        else:
            yield no_divergence(comparison, other)
        for index, line in enumerate(suspects(comparison, other)):
            yield printable(f"  {line}" if index else line)
    yield from (printable(f"Limit: {each}.") for each in comparison.limits)
