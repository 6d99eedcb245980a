"""A cause as text."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from emutrace.analysis.names.runtime import LOADER, RUNTIME_LIBRARY, SYSTEM_SOURCE
from emutrace.analysis.stacks import Frame
from emutrace.base.text import printable
from emutrace.hunt.explain.cause import Cause

MOST_FRAMES = 6
TITLES = {"race": "a race", "order": "a wrong order", "deadlock": "a deadlock"}
NO_SWITCH = "it needs no switch: it fails when each thread runs until it blocks"


def cause_lines(cause: Cause | None) -> list[str]:
    return list(map(printable, _lines(cause))) if cause else [NO_SWITCH]


def _lines(cause: Cause) -> Iterator[str]:
    yield f"cause: {TITLES[cause.kind]}: {cause.summary}"
    for event in cause.events:
        yield f"  thread {event.tid} {event.action}"
        if event.frames:
            yield f"      {stack_line(event.frames)}"
    if cause.switches:
        yield f"  the recorded run has {cause.switches:,} switch{'es' * (cause.switches > 1)}"
    else:
        yield f"  {NO_SWITCH}"
    yield from (f"  but {doubt}" for doubt in cause.doubts)


def stack_line(frames: Sequence[Frame]) -> str:
    """Innermost first: the program's own frames, and the library function that they called."""
    linked = [n for n, each in enumerate(frames) if not _is_runtimes(each)]
    own = [n for n in linked if not SYSTEM_SOURCE.search(frames[n].file or "")] or linked
    shown = frames[own[0] : own[-1] + 2] if own else frames
    places = [
        f"{each.function} at {PurePath(each.file).name}:{each.line}"
        if each.file and not _is_runtimes(each)
        else each.function
        for each in reversed(shown)
    ]
    return " < ".join(places[:MOST_FRAMES] + ["..."] * (len(places) > MOST_FRAMES))


def _is_runtimes(frame: Frame) -> bool:
    is_library = LOADER.match(frame.module) or RUNTIME_LIBRARY.match(frame.module)
    return bool(is_library) or frame.function == "_start"
