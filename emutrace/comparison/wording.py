"""The sentences that the terminal and the page share."""

from emutrace.comparison.divergence import Divergence


def place(divergence: Divergence) -> str:
    if divergence.line is None:
        return f"in {divergence.function}"
    near = "at" if divergence.precision == "line" else "at or before"
    return f"in {divergence.function}, {near} {divergence.file}:{divergence.line}"


def doubts(divergence: Divergence) -> list[str]:
    found = []
    if divergence.line is None:
        found.append("No source line is known there, so only the function can be named.")
    elif divergence.precision != "line":
        found.append(
            "No branch shows which line decided: the compilers, a library or an earlier call did."
        )
    if not divergence.certain:
        found.append(
            "The results differ, and this is the first trace of it; but a compiler may have caused "
            "it. To be sure, build both with one compiler and -O0 -g."
        )
    return found


def ratio(before: int, after: int) -> str:
    if before == after:
        return "="
    if not before:
        return "new"
    digits = 2 if abs(after / before - 1) >= 0.01 else 4
    return f"{after / before:,.{digits}f}x"
