"""The options of the questions that a recording answers. A method of `Recording` takes them, and
its command gets them from there. Those of a run are in `options.py` of the folder that makes it."""

from collections.abc import Sequence
from typing import Annotated

from emutrace.base.options import Option
from emutrace.base.output import StrPath
from emutrace.base.quantities import count, percentage
from emutrace.export import FORMATS, timeline

Symbols = Annotated[
    StrPath | Sequence[StrPath],
    Option(
        "--symbols PATH", "Take missing names and lines from this ELF file, JIT's map or folder."
    ),
]
Start = Annotated[int | None, Option("--from T", "Start at this time.", count)]
End = Annotated[int | None, Option("--to T", "End at this time.", count)]
At = Annotated[int | None, Option("--at T", "At this time instead of at the end.", count)]
ClockOf = Annotated[int | None, Option("--tid TID", "Take T on this thread's clock.", int)]
Size = Annotated[int | None, Option("--size N", "Take so many bytes of PLACE.", count)]

OnlyProcess = Annotated[int | None, Option("--pid PID", "Only this process.", int)]
OnlyThread = Annotated[int | None, Option("--tid --thread TID", "Only this thread.", int)]
OnlyTask = Annotated[int | None, Option("--pid PID", "Only this process or thread.", int)]
OnlyFunction = Annotated[str | None, Option("--function F", "Only F's own instructions.")]
OnlyPlace = Annotated[
    str | int | None, Option("--address PLACE", "Only instructions that lie in or access PLACE.")
]
OnlySyscalls = Annotated[
    str | None,
    Option(
        "-e --only LIST",
        "Names or classes, such as openat,read or %network; a leading ! leaves them out.",
    ),
]
OnlyFailed = Annotated[bool, Option("-Z --failed", "Only calls that failed.")]
WithStacks = Annotated[bool, Option("-k --stack", "Show the stack that made each call.")]

MinPercent = Annotated[
    float, Option("--min-percent PERCENT", "Hide the tree's smaller branches.", percentage)
]
MaxDepth = Annotated[int, Option("--depth N", "Hide the tree's deeper branches.", int)]

FormatName = Annotated[
    str | None, Option("-f --format FORMAT", f"{', '.join(FORMATS)}. [default: by FILE's ending]")
]
MaxSlices = Annotated[
    int | None,
    Option(
        "--max-slices N",
        "Keep at most N slices; 0 keeps all. [default: 1M, or all of a window]",
        count,
    ),
]
Clock = Annotated[
    timeline.Clock, Option("--clock", "Draw one instruction as 1 ns, or use the host's time.")
]
