"""A verdict as text, and as Markdown for a pull request or a job's summary."""

import re
from collections.abc import Iterator

from emutrace.base.text import printable
from emutrace.check.verdict import Growth, Verdict

MOST_ROWS = 10
HEADS = ("growth", "baseline", "now", "function")


def as_text(verdict: Verdict) -> str:
    lines = [_headline(verdict, verdict.function)]
    if rows := [(*_counts(each), each.name) for each in verdict.functions[:MOST_ROWS]]:
        width = max(len(cell) for row in [HEADS, *rows] for cell in row[:3]) + 2
        lines += [
            "".join(c.rjust(width) for c in row[:3]) + f"  {row[3]}" for row in [HEADS, *rows]
        ]
    lines += [*_more(verdict), *(f"Note: {each}." for each in verdict.notes)]
    return "\n".join(map(printable, lines))


def as_markdown(verdict: Verdict) -> str:
    outcome, _, rest = _headline(verdict, verdict.function and _code(verdict.function)).partition(
        ":"
    )
    parts = [f"**{outcome}:**{rest}"]
    if rows := [(*_counts(each), _code(each.name)) for each in verdict.functions[:MOST_ROWS]]:
        table = [HEADS, ("---:", "---:", "---:", "---"), *rows]
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in table))
    notes = (re.sub(r"([\\`*_<>\[\]|~&@#$:])", r"\\\1", printable(each)) for each in verdict.notes)
    return "\n\n".join([*parts, *_more(verdict), *(f"> Note: {each}." for each in notes)])


def _headline(verdict: Verdict, function: str | None) -> str:
    count = f"{verdict.instructions:,} instructions" + (f" in {function}" if function else "")
    if verdict.updated:
        return f"Baseline written: {count}."
    change = verdict.instructions - verdict.baseline
    against = f"{verdict.change_percent:+.2f}% ({change:+,}) against" if change else "exactly"
    return (
        f"{'Passed' if verdict.passed else 'Regression'}: {count}, {against} the baseline "
        f"(tolerance {verdict.tolerance:g}%)."
    )


def _counts(growth: Growth) -> tuple[str, str, str]:
    before = "-" if growth.baseline is None else f"{growth.baseline:,}"
    return f"{growth.change:+,}", before, f"{growth.self:,}"


def _more(verdict: Verdict) -> Iterator[str]:
    if len(verdict.functions) > MOST_ROWS:
        yield f"... and {len(verdict.functions) - MOST_ROWS:,} more; --json has all"


def _code(name: str) -> str:
    """A name stays text inside more backticks than it has, with its bars kept from the table."""
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    text = printable(name).replace("|", "\\|")
    return f"{fence} {text} {fence}" if "`" in name else f"`{text}`"
