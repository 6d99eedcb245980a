"""How commands talk: results on stdout, remarks and progress on stderr."""

import json
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import click

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.analysis.stacks import Frame, ThreadStack
from emutrace.base.text import printable, signal_name
from emutrace.export.timeline import FOLD_DEPTH, Exported

PERFETTO_STRUGGLES = 10_000_000


def remark(text: str) -> None:
    click.echo(f"emutrace: {printable(text)}", err=True)


def print_json(value: object) -> None:
    sys.stdout.write(json.dumps(value) + "\n")


def quoted(*words: str | Path) -> str:
    return printable(shlex.join(map(str, words)))


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], numbers: int) -> Iterator[str]:
    """Lay out columns: the first `numbers` to the right, and the last one as long as it likes."""
    lines = [heads, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(heads) - 1)]
    for index, line in enumerate(lines):
        cells = [
            cell.rjust(width) if column < numbers else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=False))
        ]
        text = "  ".join([*cells, line[-1]]).rstrip()
        yield text if index else click.style(text, bold=True)


def most_shown(limit: int | None, default: int, as_json: bool) -> int | None:
    return (None if as_json else default) if limit is None else limit or None


def percent(part: int, whole: int) -> str:
    return f"{100 * part / whole:.1f}%" if whole else "-"


def plural(count: int, noun: str, many: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


def labelled(function: str, module: str, layout: str = "{}  ({})") -> str:
    """Code with no name is already called after its module."""
    is_redundant = not module or function.startswith(f"{module}+0x")
    return function if is_redundant else layout.format(function, module)


def frame_json(frame: Frame) -> dict[str, object]:
    return {**asdict(frame), "address": None if frame.address is None else f"{frame.address:#x}"}


def thread_heading(stack: ThreadStack) -> str:
    state = [f"process {stack.pid}, thread {stack.tid} ({stack.name})"]
    if stack.cpu is not None:
        state = [f"CPU {stack.cpu}", *(state if stack.pid else [stack.name])]
    if stack.took_fatal_signal:
        place = "" if stack.fault_address is None else f" at address {stack.fault_address:#x}"
        state.append(
            f"took {signal_name(stack.signal) if stack.signal else 'a fatal signal'}{place}"
        )
    if stack.syscall:
        state.append(f"in {stack.syscall}")
    return printable(", ".join(state))


def stack_lines(frames: Sequence[Frame], most: int | None = None) -> list[str]:
    """Innermost first, as a debugger shows them. A run of equal frames is one line."""
    lines: list[str] = []
    inner_first, number = frames[::-1], 0
    while number < len(frames):
        frame, first = inner_first[number], number
        while number < len(frames) and inner_first[number] == frame:
            number += 1
        place = labelled(frame.function, frame.module, "{} in {}")
        if frame.file:
            place = f"{frame.function} at {frame.file}:{frame.line}"
        marks = ["inlined"] * frame.inlined + ["guessed"] * frame.guessed
        marks += [f"handles {signal_name(frame.signal)}"] if frame.signal else []
        marks += [f"{number - first:,} times"] if number - first > 1 else []
        note = f" ({', '.join(marks)})" if marks else ""
        lines.append(printable(f"#{first:<2} {place}{note}"))
    if most is not None and len(lines) > most:
        lines[most - 6 : -5] = [f"... {len(lines) - most + 1:,} more; `emutrace stack` shows all"]
    return lines


def export_notes(exported: Exported, recording: RecordedRun) -> Iterator[str]:
    if exported.left_out:
        yield (
            f"left out {plural(exported.left_out, 'call')} shorter than "
            f"{plural(exported.shortest, 'instruction')}; for any stretch in full: "
            f"emutrace export {quoted(recording.path)} --from T --to T -o part.pftrace"
        )
    yield from exported.notes
    if not exported.slices and not exported.left_out:
        yield "nothing was recorded at those times: `emutrace info` gives the range"
    if exported.folded:
        yield f"frames more than {FOLD_DEPTH} deep are folded into one slice"
    if exported.unit == "slice" and exported.slices > PERFETTO_STRUGGLES:
        yield "Perfetto's UI may not load so many slices: narrow the window, or use --max-slices"
