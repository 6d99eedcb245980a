"""The names that users' programs may rely on. `python -m tests.released.interface` adds the new
ones to interface.txt, and never takes one out."""

import inspect
import re
import typing
from collections import defaultdict
from pathlib import Path

import click

import emutrace
from emutrace import cli, results
from emutrace.analysis.calls import CALL
from emutrace.analysis.memory.access_batches import ACCESS
from emutrace.cli import record_machine
from emutrace.export import FORMATS
from scripts.command_reference import leaves
from tests.support import CHECKOUT

LIST = Path(__file__).with_suffix(".txt")
PAGE = (CHECKOUT / "docs/python.md").read_text()
TABLES = {"Recording": "Member", "Batch": "Member of a batch"}  # The others have one row each.


def promised():
    lines = (line.partition(": ") for line in LIST.read_text().splitlines())
    return {(owner, name) for owner, _, names in lines for name in names.split()}


def offered():
    return {(owner, name) for owner, names in (*_commands(), *_python()) for name in names}


def _commands():
    yield "emutrace export", FORMATS
    top = click.Context(cli.emutrace, info_name="emutrace")
    with_system = click.Context(record_machine.command, top, "record")
    for context in (*leaves(cli.emutrace, top), with_system):
        for each in context.command.params:
            yield context.command_path, getattr(each.type, "choices", ())
            if isinstance(each, click.Option) and not each.hidden:
                yield context.command_path, (*each.opts, *each.secondary_opts)
        yield context.command_path, ["--help"]


def _python():
    yield "emutrace", emutrace.__all__
    yield "emutrace.results", results.__all__
    yield from (("calls", CALL.names), ("accesses", ACCESS.names))
    for module in (emutrace, results):
        for name in module.__all__:
            yield from _members(name, getattr(module, name))


def _members(name, value):
    if inspect.isfunction(value):
        yield f"{name}()", _arguments(value)
    elif inspect.isclass(value):
        ours = (each for each in value.__mro__ if each.__module__.startswith("emutrace"))
        assigned = re.findall(r"self\.(\w+)[^=\n]* = ", "".join(map(inspect.getsource, ours)))
        members = {*dir(value), *typing.get_type_hints(value), *assigned} & _documented(name)
        yield name, members
        for key in members:
            yield from _members(f"{name}.{key}", getattr(value, key, None))


def _documented(name):
    where = rf"^\| {TABLES[name]} \|(.+\n)+" if name in TABLES else rf"^\| `{name}` \|.*"
    found = re.search(where, PAGE, re.M)
    return set(re.findall(r"`(\w+)", found[0] if found else ""))


def _arguments(function):
    """One that may be given by its position has that before its name."""
    given = (
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    )
    for position, each in enumerate(given):
        if each.kind == each.POSITIONAL_OR_KEYWORD:
            yield f"{position}={each.name}"
        elif each.kind == each.KEYWORD_ONLY:
            yield each.name


if __name__ == "__main__":
    owners = defaultdict(list)
    for owner, name in sorted(promised() | offered()):
        owners[owner].append(name)
    LIST.write_text("".join(f"{owner}: {' '.join(names)}\n" for owner, names in owners.items()))
