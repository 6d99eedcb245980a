"""What a shell offers for a value. It follows from the value's name in --help."""

import glob
import re
from collections.abc import Callable, Iterable
from functools import partial

import click
from click.shell_completion import CompletionItem

from emutrace import arch
from emutrace.arch import VM_ARCHES

Finder = Callable[[str], list[CompletionItem]]  # Given what has been typed of the value.

VM_COMMANDS = ("vm", "hunt", "kernel")
ENDINGS = (".emutrace", ".bundle")  # The second is offered if no file has the first.
PATHS = ("FILE", "PATH", "PROGRAM", "QEMU", "REF", "SRC", "MODULE")


class _Candidates(click.ParamType):  # type: ignore[type-arg]  # Generic only in recent releases.
    name = "text"

    def __init__(self, find: Finder) -> None:
        self._find = find

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return self._find(incomplete)


def add_candidates(command: click.Command, name: str) -> None:
    """Only for a command that will not run: its parameters lose their own types."""
    arches = VM_ARCHES if name in VM_COMMANDS else arch.ALL
    finders: dict[str, Finder] = {
        **dict.fromkeys(PATHS, _any_file),
        "DIR": lambda typed: [CompletionItem(typed, type="dir")],
        "REC": partial(_files_ending_in, ENDINGS[:: -1 if name == "replay" else 1]),
        "A": partial(_among, [each.name for each in arches]),
        "FORMAT": _formats,
    }
    for parameter in command.params:
        kind = re.search(r"[A-Z]+", parameter.metavar or "")
        if kind and kind[0] in finders:
            parameter.type = _Candidates(finders[kind[0]])
    command.shell_complete = partial(_own_options, command)  # type: ignore[method-assign]
    if isinstance(command, click.Group):
        for inner_name, inner in command.commands.items():
            add_candidates(inner, inner_name)


def _own_options(command: click.Command, ctx: click.Context, typed: str) -> list[CompletionItem]:
    """After PROGRAM there are none: one of ours would go to the program."""
    return [] if ctx.params.get("command") else type(command).shell_complete(command, ctx, typed)


def _among(words: Iterable[str], typed: str) -> list[CompletionItem]:
    return [CompletionItem(word) for word in words if word.startswith(typed)]


def _formats(typed: str) -> list[CompletionItem]:
    from emutrace.export import FORMATS

    return _among(FORMATS, typed)


def _any_file(typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _files_ending_in(endings: tuple[str, ...], typed: str) -> list[CompletionItem]:
    """Folders, and names that need quoting, are left to the shell's own completion of files."""
    near = glob.glob(f"{glob.escape(typed)}*")  # noqa: PTH207 (keeps "./" as it was typed)
    by_ending = (sorted(name for name in near if name.endswith(each)) for each in endings)
    found = next(filter(None, by_ending), [])
    if found and all(re.fullmatch(r"[\w./+-]+", name) for name in found):
        return _among(found, typed)
    return _any_file(typed)
