"""A first divergence, as text."""

from collections.abc import Sequence

from emutrace.base.text import printable
from emutrace.cli.render.text import stack_lines
from emutrace.compare import wording
from emutrace.compare.divergence import Divergence

MOST_FRAMES = 14


def divergence_lines(
    divergence: Divergence | None, labels: Sequence[str] = ("A", "B")
) -> list[str]:
    """`labels` name the two runs. The lines are safe for a terminal."""
    first, second = labels
    if divergence is None:
        return [printable(f"No divergence was found between {first} and {second}.")]
    lines = [f"First divergence: {first} and {second} diverge {divergence.place}"]
    lines += [f"  {doubt}" for doubt in wording.doubts(divergence)]
    for label, side in zip(labels, divergence.sides, strict=True):
        lines.append(f"  {label} {side.action} (time {side.time:,}, thread {side.tid})")
        lines += [f"    {line}" for line in stack_lines(side.frames, MOST_FRAMES)]
    return [printable(line) for line in lines]
