"""emutrace dump"""

import json
import sys
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import click

from emutrace.analysis.instruction_log import Access, Instruction
from emutrace.analysis.lines.disassembly import Disassembled
from emutrace.base.quantities import count
from emutrace.base.text import printable
from emutrace.cli import options, reading
from emutrace.cli.render.annotated import code_json, source_of
from emutrace.cli.render.text import remark
from emutrace.recording import Recording


@click.command(epilog=f"{options.PLACE_HELP}\n\n{options.TIME_HELP}")
@options.recording
@options.of(Recording.dump)
@click.option(
    "-n", "--limit", type=options.Parsed(count), metavar="N", help="Stop after N; 0 shows all."
)
@reading.symbols
@options.as_json
def command(
    path: Path, limit: int | None, symbols: tuple[str, ...], as_json: bool, **choice: Any
) -> None:
    """Print the instructions that ran, with their memory accesses if those can be known."""
    with reading.opened(path, None, symbols) as recording:
        instructions = recording.dump(**choice)
        for gap in recording.access_gaps():
            remark(gap)
        lines = map(_json if as_json else _line, islice(instructions, limit or None))
        # A narrow filter may find little, and that should not wait.
        at_once = 1 if any(choice[n] is not None for n in ("function", "address")) else 256
        is_empty = True
        while some := list(islice(lines, at_once)):
            sys.stdout.write("\n".join(some) + "\n")
            is_empty = False
    if is_empty:
        remark("no instruction fits all of that: widen the window, or leave out a filter")


def _json(each: Instruction) -> str:
    accesses = [{**vars(access), "address": f"{access.address:#x}"} for access in each.accesses]
    who = {"time": each.time, "pid": each.pid, "tid": each.tid}
    rest = {"accesses": accesses, "resumed": each.resumed}
    return json.dumps({**who, **code_json(each.code), **rest})


def _line(each: Instruction) -> str:
    line = f"{each.time:>10} {each.tid:>6}  {_columns(each.code, each.resumed)}"
    return (line + printable("; ".join(map(_access, each.accesses)))).rstrip()


@lru_cache(1 << 16)
def _columns(code: Disassembled, resumed: bool) -> str:
    has_name = not code.function.startswith(f"{code.module}+0x")
    place = f"{code.function}{code.offset:+#x}" if code.offset and has_name else code.function
    text = f"{code.text} (resumed)" if resumed else code.text
    return printable(f"{code.address:#x}  {place:<24}  {source_of(code):<16}  {text:<36}  ")


def _access(access: Access) -> str:
    place = f"{access.address:#x}" + (f" <{access.symbol}>" if access.symbol else "")
    value = "?" if access.value is None else f"{access.value:#x}"
    verb = f"sys_{access.syscall} stores" if access.syscall else "store" if access.store else "load"
    verb = verb if access.signal is None else "a signal's delivery stores"
    return f"{verb} {access.size} at {place} = {value}"
