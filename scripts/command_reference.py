"""Print docs/commands.md, from the commands' own help. `make docs` runs this."""

import inspect
import re
from collections.abc import Iterator

import click

from emutrace import cli

HEAD = """\
# Commands

<!-- Made by `make docs`, from the texts of --help. -->

Results go to stdout, and remarks and progress to stderr. In a command that runs a program, options
come before PROGRAM, and all that follows is the program's. An option marked … may be repeated.

| Value | Is |
|---|---|
| REC | a recording: a `.emutrace` file |
| A | an architecture; `arm64`, `amd64` and the like work too |
| F | a function, by its [name](names.md#how-names-are-spelled) |
| T | a [time](traces.md#time), in instructions; like large counts, it may end in `k`, `M` or `G` |
| PLACE | a [variable or an address](accesses.md#places) |

| Exit status | `run`, `vm`, `qemu` and `replay` | The others |
|---|---|---|
| 0 to 255 | the program's own | 0, or 1 for a finding, or 2 for an error |
| 128 + N | signal N killed the program | 130 after Ctrl-C, 141 for a closed pipe |
| 124 | `--timeout` | |
| 125 | emutrace failed, the kernel panicked, or a replay differed | |
| 126, 127 | the program can't be run, or was not found | |
"""
FEWEST_SHARED = 6  # With fewer, repeating them is easier on the reader than a reference.


def leaves(group: click.Group, above: click.Context) -> Iterator[click.Context]:
    for name in group.list_commands(above):
        command = group.get_command(above, name)
        assert command
        context = click.Context(command, above, name)
        if isinstance(command, click.Group):
            yield from leaves(command, context)
        else:
            yield context


def option_rows(command: click.Command) -> dict[str, str]:
    """Give each option's row by its long name. Click's own layout changes between releases."""
    rows = {}
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden:
            choices = "\\|".join(getattr(option.type, "choices", ()))
            value = "" if option.is_flag else f" {option.metavar or choices or 'N'}"
            names = ", ".join([*option.opts, *option.secondary_opts])
            text = f"{option.help}{' Required.' * option.required}"
            if option.show_default:
                text += f" [default: {option.default}]"
            text = re.sub(r"\[default: (.*)\]", r"Default: \1.", text)
            rows[option.opts[-1]] = f"| `{names}{value}`{' …' * option.multiple} | {text} |"
    return rows


def section(context: click.Context, name: str, earlier: dict[str, dict[str, str]]) -> Iterator[str]:
    command, rows = context.command, option_rows(context.command)
    yield f"\n## {name}\n"
    yield f"`emutrace {name} {' '.join(command.collect_usage_pieces(context))}`\n"
    yield inspect.cleandoc(command.help or "")
    in_common = {
        other: [key for key in rows if rows[key] == its_rows.get(key)]
        for other, its_rows in earlier.items()
    }
    nearest = max(in_common, key=lambda other: len(in_common[other]), default="")
    shared = in_common[nearest] if len(in_common.get(nearest, ())) >= FEWEST_SHARED else []
    if own := [row for key, row in rows.items() if key not in shared]:
        yield from ("\n| Option | Does |", "|---|---|", *own)
    if shared:
        yield f"\nAs for [{nearest}](#{nearest}): {', '.join(f'`{key}`' for key in shared)}."


def page() -> Iterator[str]:
    yield HEAD
    yield from ("| To | Use |", "|---|---|")
    names = {
        each.command_path.removeprefix("emutrace "): each
        for each in leaves(cli.emutrace, click.Context(cli.emutrace, info_name="emutrace"))
    }
    for title, commands in cli.SECTIONS.items():
        links = (f"[{n}](#{n.replace(' ', '-')})" for n in names if n.split()[0] in commands)
        yield f"| {title.lower()} | {', '.join(links)} |"
    earlier: dict[str, dict[str, str]] = {}
    for name, context in names.items():
        yield from section(context, name, earlier)
        earlier[name] = option_rows(context.command)


if __name__ == "__main__":
    print("\n".join(page()))
