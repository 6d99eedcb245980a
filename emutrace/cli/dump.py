"""emutrace dump"""

import sys
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import click

from emutrace.analysis.disassembly import Disassembled
from emutrace.analysis.instruction_log import Access, Instruction
from emutrace.cli import options
from emutrace.cli.output import opened, print_json, remark
from emutrace.text import printable


@click.command()
@options.recording
@options.start
@options.end
@click.option("--tid", "--thread", type=int, metavar="TID", help="Only this thread.")
@options.pid
@click.option("--function", metavar="F", help="Only F's own instructions.")
@click.option("--address", metavar="PLACE", help="Only instructions that lie in or access PLACE.")
@click.option("-n", "--limit", type=options.Count(), metavar="N", help="Stop after N.")
@options.symbols
@options.as_json
def command(
    path: Path, limit: int | None, symbols: tuple[str, ...], as_json: bool, **choice: Any
) -> None:
    """Print the instructions that ran, with their memory accesses if those were recorded.

    PLACE is SYMBOL[+OFFSET][:SIZE], or an address with the same endings.
    """
    with opened(path, None, symbols) as recording:
        instructions = recording.dump(**choice)
        for gap in recording.access_gaps():
            remark(gap)
        for each in islice(instructions, limit or None):
            if as_json:
                print_json(_json(each))
            else:
                sys.stdout.write(_line(each) + "\n")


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


def _json(each: Instruction) -> dict[str, object]:
    accesses = [{**vars(access), "address": f"{access.address:#x}"} for access in each.accesses]
    who = {"time": each.time, "pid": each.pid, "tid": each.tid}
    return {**who, **code_json(each.code), "accesses": accesses, "resumed": each.resumed}


def _line(each: Instruction) -> str:
    code = each.code
    has_name = not code.function.startswith(f"{code.module}+0x")
    place = f"{code.function}{code.offset:+#x}" if code.offset and has_name else code.function
    text = f"{code.text} (resumed)" if each.resumed else code.text
    columns = (
        f"{each.time:>10} {each.tid:>6}  {code.address:#x}  {place:<24}  {source_of(code):<16}"
    )
    accesses = "; ".join(map(_access, each.accesses))
    return printable(f"{columns}  {text:<36}  {accesses}".rstrip())


def _access(access: Access) -> str:
    place = f"{access.address:#x}" + (f" <{access.symbol}>" if access.symbol else "")
    value = "?" if access.value is None else f"{access.value:#x}"
    verb = f"sys_{access.syscall} stores" if access.syscall else "store" if access.store else "load"
    return f"{verb} {access.size} at {place} = {value}"
