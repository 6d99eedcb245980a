"""Files for other tools, one module per format. Each has `export(job) -> Exported`."""

from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from emutrace.base.errors import EmutraceError
from emutrace.export.job import Job
from emutrace.export.timeline import DEFAULT_MAX_SLICES, Exported

DEFAULT_MAX_STACKS = 200_000


class Format(NamedTuple):
    name: str  # Also that of its module.
    endings: tuple[str, ...]
    limit: int | None = None  # For a whole run, unless the user gives one.
    has_time: bool = False

    def write(self, job: Job) -> Exported:
        exported: Exported = import_module(f"{__name__}.{self.name}").export(job)
        return exported


FORMATS = {
    each.name: each
    for each in (
        Format("perfetto", (".pftrace", ".perfetto-trace"), DEFAULT_MAX_SLICES, has_time=True),
        Format("chrome", (".json",), DEFAULT_MAX_SLICES, has_time=True),
        Format("fxt", (".fxt",), DEFAULT_MAX_SLICES, has_time=True),
        Format("speedscope", (".speedscope.json",), DEFAULT_MAX_SLICES, has_time=True),
        Format("firefox", (".firefox.json",), DEFAULT_MAX_SLICES, has_time=True),
        Format("pprof", (".pprof", ".pb.gz"), DEFAULT_MAX_STACKS),
        Format("folded", (".folded", ".collapsed"), DEFAULT_MAX_STACKS),
        Format("flamegraph", (".svg",), DEFAULT_MAX_STACKS),
        Format("callgrind", (".callgrind",)),
        Format("lcov", (".lcov", ".info")),
    )
}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise EmutraceError(f"unknown format {name!r}: choose one of {', '.join(FORMATS)}")
    return FORMATS[name]


def choose_format(name: str | None, path: Path, clock: str) -> Format:
    chosen = format_named(name) if name else _format_of(path)
    if clock not in ("instructions", "wall"):
        raise EmutraceError(f"unknown clock {clock!r}: choose instructions or wall")
    if clock == "wall" and not chosen.has_time:
        raise EmutraceError(f"{chosen.name} counts instructions, not time: leave out --clock")
    return chosen


def _format_of(path: Path) -> Format:
    name = path.name.lower()
    if name.startswith("callgrind.out"):  # As KCachegrind expects.
        return FORMATS["callgrind"]
    endings = {ending: each for each in FORMATS.values() for ending in each.endings}
    if fitting := [ending for ending in endings if name.endswith(ending)]:
        return endings[max(fitting, key=len)]
    if not path.suffix:
        return FORMATS["perfetto"]
    known = ", ".join(each.endings[0] for each in FORMATS.values())
    raise EmutraceError(f"no format ends in {path.suffix}: name one with --format, or use {known}")
