"""Options and arguments that several commands share."""

import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import click

TIME_HELP = "T is a place on the time axis, in instructions: the nanoseconds that Perfetto shows."
PLACE_HELP = (
    "PLACE is [FILE!]SYMBOL[+OFFSET][:SIZE], or an address with the same endings. A symbol alone "
    "stands for all its bytes."
)
MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


class Count(click.ParamType):  # type: ignore[type-arg]  # Generic only in recent releases.
    """A whole number, as people write it: 1500000, 1,500,000, 1_500_000, 1.5M, 1.5e6 or 0x40."""

    name = "count"

    def __init__(self, least: int = 0) -> None:
        self._least = least

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        plain = re.sub(r"[,_](?=\d{3}(?!\d))", "", str(value).strip().lower())
        plain = str(int(plain, 16)) if re.fullmatch(r"0x[0-9a-f]{1,16}", plain) else plain
        match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?(?:e\d\d?)?) ?([kmg]?)", plain)
        count = Decimal(match[1]) * MULTIPLES[match[2]] if match else None
        if count is None or count != int(count) or count >= 2**63:
            self.fail(f"{value!r} is not a count such as 5000, 20k, 1.5M or 2G.", param, ctx)
        if count < self._least:
            self.fail(f"it must be at least {self._least}.", param, ctx)
        return int(count)


class AddressRange(click.ParamType):  # type: ignore[type-arg]
    """START-END, or START:SIZE."""

    name = "range"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> range:
        number = r"(0x[0-9a-f]{1,16}|0|[1-9]\d{0,19})"
        match = re.fullmatch(rf"{number}([-:+]){number}", str(value).strip().lower())
        if not match:
            self.fail(f"{value!r} is not a range such as 0x4000-0x5000 or 0x4000:64.", param, ctx)
        first, second = int(match[1], 0), int(match[3], 0)
        return range(first, second if match[2] == "-" else first + second)


Command = TypeVar("Command", bound=Callable[..., Any])


def in_order(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def limit(noun: str, default: int) -> Callable[[Command], Command]:
    text = f"Show N {noun}; 0 shows all. [default: {default}, or all with --json]"
    return click.option("-n", "--limit", type=Count(), metavar="N", help=text)


def most_shown(limit: int | None, default: int, as_json: bool) -> int | None:
    return (None if as_json else default) if limit is None else limit or None


recording = click.argument("path", metavar="REC", type=click.Path(path_type=Path, readable=False))
symbols = click.option(
    "--symbols",
    multiple=True,
    metavar="PATH",
    help="Take missing names and lines from this ELF file, JIT's map or folder.",
)
output = click.option(
    "-o",
    "--output",
    default="trace",
    metavar="NAME",
    help="Write NAME.emutrace and NAME.pftrace. [default: trace]",
)
env = click.option(
    "-e",
    "--env",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="Set an environment variable, or pass yours on.",
)
debug_dirs = click.option(
    "--debug-dir", "debug_dirs", multiple=True, metavar="DIR", help="Seek debug files here too."
)
export = click.option(
    "--export/--no-export", default=True, help="Write the Perfetto trace (default)."
)
quiet = click.option("-q", "--quiet", is_flag=True, help="Print no summary.")
markdown = click.option("--markdown", metavar="FILE", help="Write a summary in Markdown.")
stdin_file = click.option("--stdin", metavar="FILE", help="Give each run this input, not none.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
start = click.option("--from", "start", type=Count(), metavar="T", help="Start at this time.")
end = click.option("--to", "end", type=Count(), metavar="T", help="End at this time.")
at = click.option("--at", type=Count(), metavar="T", help="At this time instead of at the end.")
clock_of = click.option("--tid", type=int, metavar="TID", help="Take T on this thread's clock.")
size = click.option("--size", type=Count(1), metavar="N", help="Take so many bytes of PLACE.")
pid = click.option("--pid", type=int, metavar="PID", help="Only this process.")
watch = click.option(
    "--watch", multiple=True, metavar="PLACE", help="Draw this variable as a counter."
)
max_slices = click.option(
    "--max-slices",
    type=Count(),
    metavar="N",
    help="Keep at most N slices; 0 keeps all. [default: 1M, or all of a window]",
)
clock = click.option(
    "--clock",
    type=click.Choice(["instructions", "wall"]),
    default="instructions",
    help="Draw one instruction as 1 ns (the default), or use host time.",
)
