"""Traces for viewers, one module per format."""

from collections.abc import Callable
from pathlib import Path

from emutrace.errors import EmutraceError
from emutrace.export.perfetto import PerfettoWriter
from emutrace.export.timeline import TimelineWriter
from emutrace.files import Output
from emutrace.store.code import Code
from emutrace.store.roster import Roster

Format = Callable[[Output, Code, Roster], TimelineWriter]

FORMATS: dict[str, Format] = {"perfetto": PerfettoWriter}


def choose_format(name: str | None, path: Path) -> Format:
    if path.suffix == ".emutrace":
        raise EmutraceError(f"{path} is a name for a recording: end the trace's in .pftrace")
    if (name := name or "perfetto") not in FORMATS:
        raise EmutraceError(f"unknown format {name!r}: choose one of {', '.join(FORMATS)}")
    return FORMATS[name]
