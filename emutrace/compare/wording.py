"""The sentences that the terminal and the page share."""

from emutrace.compare.divergence import Divergence
from emutrace.compare.result import Comparison

MOST_SUSPECTS = 5


def no_divergence(comparison: Comparison, other: int) -> str:
    pair = (comparison.runs[0], comparison.runs[other])
    both = " and ".join(run.label for run in pair)
    if lacking := " and ".join(run.label for run in pair if not run.complete):
        return f"It is not known whether {both} diverge: work of {lacking} was not recorded."
    reach = "" if all(run.whole for run in pair) else ", in the parts that were recorded"
    return f"No divergence was found between {both}{reach}."


def doubts(divergence: Divergence) -> list[str]:
    found = []
    if divergence.line is None:
        found.append("No source line is known there, so only the function can be named.")
    elif divergence.precision != "line":
        found.append(
            "No branch shows which line decided: the compilers, a library or an earlier call did."
        )
    if divergence.evidence == "order":
        found.append(
            "The same steps come in another order here, as when compilers evaluate arguments. That "
            "explains the results only if the program depends on the order."
        )
    elif not divergence.certain:
        found.append(
            "The results differ, and this is the first trace of it; but a compiler may have caused "
            "it. To be sure, build both with one compiler and -O0 -g."
        )
    if divergence.concurrent:
        found.append("Other threads were alive, so their timing may have caused it.")
    return found


def suspects(comparison: Comparison, other: int) -> list[str]:
    """A heading and its items, or nothing, for A and the run of that index."""
    found, runs = comparison.suspects[other - 1], comparison.runs
    labels = {run.recording: run.label for run in (runs[other], runs[0])}
    lines = [
        f"{each.function} at {each.file}:{each.line}: only {labels[each.recording]} went on to "
        + ("line " if each.next_file == each.file else f"{each.next_file}:")
        + str(each.next_line)
        for each in found[:MOST_SUSPECTS]
    ]
    if len(found) > MOST_SUSPECTS:
        lines.append(f"... and {len(found) - MOST_SUSPECTS} more; --json has all")
    heading = "Guesses at decisions that changed no call (an optimizer can feign these):"
    return [heading, *lines] if lines else []


def ratio(before: int, after: int) -> str:
    if before == after:
        return "="
    if not before:
        return "new"
    digits = 2 if abs(after / before - 1) >= 0.01 else 4
    return f"{after / before:,.{digits}f}x"
