"""Source lines and assembly, with their counts."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path, PurePosixPath

import click

from emutrace.analysis.lines.annotation import AnnotatedFunction
from emutrace.analysis.lines.disassembly import Disassembled
from emutrace.base.text import from_guest, printable
from emutrace.cli.render.text import labelled, most_shown, percent, plural, print_json, table
from emutrace.recording import Recording

DEFAULT_FUNCTIONS = 10
LARGEST_SOURCE = 1 << 25
LONGEST_BRIDGE = 4  # So many lines that did not run are shown between those that did.


def report_lines(
    recording: Recording, function: str | None, as_assembly: bool, limit: int | None, as_json: bool
) -> None:
    found, whole = recording.lines(function), recording.overview.instructions
    shown = found[: most_shown(limit, DEFAULT_FUNCTIONS, as_json)]
    if as_json:
        print_json({"instructions": whole, **_json(shown, as_assembly)})
        return
    for each in shown:
        cost = f"{plural(each.instructions, 'instruction')}, {percent(each.instructions, whole)}"
        click.secho(printable(f"{labelled(each.name, each.module)}: {cost}"), bold=True)
        lines = _assembly(each) if as_assembly or not each.lines else _source(each, recording.path)
        click.echo("\n".join(lines) + "\n")
    if not as_assembly and any(line.estimated for each in shown for line in each.lines):
        click.echo("~ marks an estimate: only a build with -O0 shows how often each line ran")
    if len(shown) < len(found):
        click.echo(f"... and {len(found) - len(shown):,} more; -n 0 shows all, --function F one")


def code_json(code: Disassembled) -> dict[str, object]:
    return {
        "address": f"{code.address:#x}",
        "bytes": code.data.hex(),
        "text": code.text,
        "function": code.function,
        "module": code.module,
        "file": code.file,
        "line": code.line,
    }


def source_of(code: Disassembled) -> str:
    return f"{PurePosixPath(code.file).name}:{code.line}" if code.file else ""


def _json(functions: Sequence[AnnotatedFunction], as_assembly: bool) -> dict[str, object]:
    lines = [
        {"function": each.name, "module": each.module, **vars(line)}
        for each in functions
        for line in each.lines
    ]
    assembly = [
        {**code_json(code), "count": count}
        for each in functions
        if as_assembly or not each.lines
        for code, count in each.assembly
    ]
    return {"lines": lines, "assembly": assembly}


def _assembly(function: AnnotatedFunction) -> Iterator[str]:
    rows = (
        (f"{count:,}", f"{code.address:#x}", code.text, source_of(code))
        for code, count in function.assembly
    )
    return table(("count", "address", "instruction", "source" * bool(function.lines)), rows, 1)


def _source(function: AnnotatedFunction, recording: Path) -> Iterator[str]:
    for file, group in groupby(function.lines, lambda each: each.file):
        text, rows, before = _read(file, recording), [], None
        for each in group:
            skipped = range((before or each.line) + 1, each.line) if text else range(0)
            if len(skipped) > LONGEST_BRIDGE:
                rows.append(["", "", "...", ""])
            else:
                rows += (["", "", str(number), text.get(number, "")] for number in skipped)
            counts = [f"{each.instructions:,}", "~" * each.estimated + f"{each.count:,}"]
            rows.append([*counts, str(each.line), text.get(each.line, "")])
            before = each.line
        title = printable(file) + ("" if text else " (missing, or changed since the recording)")
        yield from table(("instructions", "count", "line", title), rows, 3)


@cache
def _read(file: str, recording: Path) -> dict[int, str]:
    """The recording has positions but no source text."""
    try:
        status = Path(file).stat()
        is_current = status.st_mtime <= recording.stat().st_mtime
        if not Path(file).is_file() or not 0 < status.st_size <= LARGEST_SOURCE or not is_current:
            return {}
        lines = from_guest(Path(file).read_bytes()).split("\n")
    except (OSError, ValueError):
        return {}
    return {number: line.rstrip().expandtabs() for number, line in enumerate(lines, 1)}
