"""Print docs/commands.md, from the commands' own help. `make docs` runs this."""

import inspect
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import click

from emutrace import cli
from emutrace.cli.options import Declared

HEAD = """\
# Commands

<!-- Made by `make docs`, from the texts of --help. -->

Results go to stdout, and remarks and progress to stderr. In a command that runs a program, options
come before PROGRAM, and all that follows is the program's. An option marked … may be repeated.

Where [Python](python.md) has a command, each option is an argument of the same name, unless its
row gives another. Those that only shape the output, such as `--json`, are absent.

| Value | Is |
|---|---|
| REC | a recording: a `.emutrace` file, or a bundle |
| A | an architecture; `arm64`, `amd64` and the like work too |
| F | a function, by its [name](names.md#how-names-are-spelled) |
| T | a [time](traces.md#time), in instructions; like large counts, it may end in `k`, `M` or `G` |
| PLACE | a [variable or an address](accesses.md#places) |

| Exit status | `run`, `vm`, `record`, `qemu` and `replay` | The others |
|---|---|---|
| 0 to 255 | the program's own | 0, or 1 for a finding, or 2 for an error |
| 128 + N | signal N killed the program | 130 after Ctrl-C, 141 for a closed pipe |
| 124 | `--timeout` | |
| 125 | emutrace failed, the kernel panicked, or a replay differed | |
| 126, 127 | the program can't be run, or was not found | |
"""
COMMON = "Common options"
FEWEST_COMMON = 5  # An option of so many commands is listed apart, unless it is one of `run`.
FEWEST_SHARED = 3  # With fewer, repeating them is easier on the reader than a reference.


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
            flag = next(each for each in option.opts if each.startswith("--"))
            if isinstance(option, Declared) and option.name != flag[2:]:
                text += f" In Python: `{option.name}`."
            rows[flag] = f"| `{names}{value}`{' …' * option.multiple} | {text} |"
    return rows


def link(title: str) -> str:
    return f"[{title.lower()}](#{title.lower().replace(' ', '-')})"


def table(rows: list[str]) -> list[str]:
    return ["\n| Option | Does |", "|---|---|", *rows] if rows else []


def section(context: click.Context, name: str, homes: dict[str, str]) -> Iterator[str]:
    """`homes` has the section in which each row stands first."""
    command, rows = context.command, option_rows(context.command)
    yield f"\n## {name}\n"
    yield f"`emutrace {name} {' '.join(command.collect_usage_pieces(context))}`\n"
    yield inspect.cleandoc(command.help or "")
    by_home = defaultdict(list)
    for flag, row in rows.items():
        by_home[homes.setdefault(row, name)].append(flag)
    elsewhere = {
        home: flags
        for home, flags in by_home.items()
        if home == COMMON or (home != name and len(flags) >= FEWEST_SHARED)
    }
    yield from table([row for row in rows.values() if homes[row] not in elsewhere])
    for home, flags in elsewhere.items():
        yield f"\nFrom {link(home)}: {', '.join(f'`{flag}`' for flag in flags)}."


def page() -> Iterator[str]:
    yield HEAD
    yield from ("| To | Use |", "|---|---|")
    names = {
        each.command_path.removeprefix("emutrace "): each
        for each in leaves(cli.emutrace, click.Context(cli.emutrace, info_name="emutrace"))
    }
    for title, commands in cli.SECTIONS.items():
        links = (link(name) for name in names if name.split()[0] in commands)
        yield f"| {title.lower()} | {', '.join(links)} |"
    uses = Counter(row for each in names.values() for row in option_rows(each.command).values())
    of_run = option_rows(names["run"].command).values()
    common = [row for row, count in uses.items() if count >= FEWEST_COMMON and row not in of_run]
    yield f"\n## {COMMON}"
    yield from table(common)
    homes = dict.fromkeys(common, COMMON)
    for name, context in names.items():
        yield from section(context, name, homes)


if __name__ == "__main__":
    print("\n".join(page()))
