"""Turns declared options into click's, and holds those that only the command line has."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click

from emutrace.base.options import Option, declared
from emutrace.base.quantities import count

TIME_HELP = "T is a place on the time axis, in instructions: the nanoseconds that Perfetto shows."
PLACE_HELP = (
    "PLACE is [FILE!]SYMBOL[+OFFSET][:SIZE], or an address with the same endings. A symbol alone "
    "stands for all its bytes."
)

Command = TypeVar("Command", bound=Callable[..., Any])


class Parsed(click.ParamType):  # type: ignore[type-arg]  # Generic only in recent releases.
    name = "text"

    def __init__(self, parse: Callable[[str], object]) -> None:
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Declared(click.Option):
    """Python has it too, as an argument of this option's `name`."""


def of(taker: Callable[..., object], *names: str) -> Callable[[Command], Command]:
    """Give a command the options of a function or a class: all, or those with these names."""
    chosen = (each for each in declared(taker) if not names or each[0].name in names)
    return in_order(*(_as_clicks(*each) for each in chosen if each[1].flags))


def _as_clicks(parameter: inspect.Parameter, option: Option) -> Callable[[Command], Command]:
    default, flags, text = parameter.default, option.flags, option.help
    kind = get_args(parameter.annotation)[0]
    settings: dict[str, Any] = {"metavar": option.value_name, "multiple": default == ()}
    if isinstance(default, bool):
        settings["is_flag"] = True
        flags = [f"{flag}/--no-{flag[2:]}" for flag in flags] if default else flags
    elif get_origin(kind) is Literal:
        settings["type"] = click.Choice(get_args(kind))
    else:
        settings["type"] = option.parse if option.parse in (int, float) else Parsed(option.parse)
    if default and type(default) in (str, int, float):
        text += f" [default: {default:g}]" if type(default) is float else f" [default: {default}]"
    return click.option(
        *flags, parameter.name, cls=Declared, default=default, help=text, **settings
    )


def in_order(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def limit(noun: str, default: int) -> Callable[[Command], Command]:
    text = f"Show N {noun}; 0 shows all. [default: {default}, or all with --json]"
    return click.option("-n", "--limit", type=Parsed(count), metavar="N", help=text)


recording = click.argument("path", metavar="REC", type=click.Path(path_type=Path, readable=False))
program = click.argument("command", metavar="PROGRAM [ARGS]...", nargs=-1)
quiet = click.option("-q", "--quiet", is_flag=True, help="Print no summary.")
dry_run = click.option(
    "--dry-run", is_flag=True, help="Print the QEMU command line and run nothing."
)
markdown = click.option("--markdown", metavar="FILE", help="Write a summary in Markdown.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
