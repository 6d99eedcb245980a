"""LCOV's tracefile: line and function coverage, with no instrumented build."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby

from emutrace.analysis.lines.coverage import FileCoverage, coverage
from emutrace.base.text import printable
from emutrace.export.job import Job
from emutrace.export.timeline import Exported

CAVEATS = {
    "partial": "this is only part of the run, so lines that it did not reach are left out",
    "estimated": "the counts of optimized code are estimates: build with -O0 for exact ones",
}


def export(job: Job) -> Exported:
    found = coverage(job.reader, job.window, job.is_whole_run(), job.symbols, job.progress)
    for name in sorted(found.files):
        job.write_text(f"{line}\n" for line in _record(name, found.files[name]))
    notes = tuple(
        f"only the lines of {name} that ran are listed: for the rest, give --symbols with the "
        "very file that ran, which needs DWARF and a build id"
        for name in found.partly_known
    )
    notes += tuple(
        {each: None for file in found.files.values() for each in _caveats(file).values()}
    )
    if not found.has_sources:
        notes += ("none of these source files is on this machine: was the program built with -g?",)
    return Exported(len(found.files), unit="source file", notes=notes)


def _caveats(file: FileCoverage) -> dict[str, str]:
    return {name: said for name, said in CAVEATS.items() if getattr(file, f"is_{name}")}


def _record(name: str, file: FileCoverage) -> Iterator[str]:
    """The test's name is the one place for a caveat that LCOV's tools keep."""
    yield from (f"# {said}" for said in _caveats(file).values())
    yield f"TN:{'_'.join(_caveats(file))}"
    yield f"SF:{printable(name)}"
    functions = _functions(file)
    yield from (f"FN:{line},{_spell(each)}" for line, each in functions)
    yield from (f"FNDA:{file.hits(each)},{_spell(each)}" for _, each in functions)
    yield f"FNF:{len(functions)}"
    yield f"FNH:{sum(file.hits(each) > 0 for _, each in functions)}"
    yield from (f"DA:{line},{count}" for line, count in sorted(file.lines.items()))
    yield f"LF:{len(file.lines)}"
    yield f"LH:{sum(count > 0 for count in file.lines.values())}"
    yield "end_of_record"


def _functions(file: FileCoverage) -> list[tuple[int, str]]:
    """LCOV 2 takes a function to reach to the next, and refuses a file in which its count and
    those lines disagree. So leave such a one out: it is nested, and its lines still count."""
    kept: list[tuple[int, str]] = []
    starts = sorted(((line, each) for each, line in file.first_lines.items()), reverse=True)
    ran = sorted(+file.lines)
    end = max(file.lines, default=0) + 1
    for start, group in groupby(starts, lambda each: each[0]):
        together = list(group)
        has_run = bisect_left(ran, start) < bisect_left(ran, end)
        if has_run == any(file.hits(name) for _, name in together):
            kept += together
            end = start
    return kept[::-1]


def _spell(function: str) -> str:
    """A comma would end the name."""
    return printable(function).replace(",", ";")
