"""The command line: one module per command, each imported only when it is used."""

import atexit
import gc
import importlib
import io
import os
import sys
from typing import TYPE_CHECKING, NoReturn

import click

from emutrace.base.errors import EmutraceError, MachineFailed, ProgramNotFound, ProgramNotRunnable
from emutrace.base.text import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem
    from typing_extensions import Buffer

# The summaries are here so that listing the commands imports none of them.
SECTIONS = {
    "Record": {
        "run": "Trace a Linux program and its children.",
        "vm": "Trace a program and the kernel under it, in a VM.",
        "record": "Trace a program so that it can be executed again.",
        "qemu": "Trace a qemu-system command line of your own.",
        "ctl": "Start, stop or save a VM's trace while it runs.",
    },
    "Read a recording": {
        "view": "Open it in Perfetto.",
        "info": "Say what it holds.",
        "report": "Show each function's calls and instructions.",
        "stack": "Show the stacks at the crash, or at any time.",
        "syscalls": "List the syscalls, as strace would.",
        "events": "List the program's own spans, marks and counters.",
        "dump": "List the instructions that ran.",
        "who-wrote": "Show the writes to a variable, with their stacks.",
        "memory": "Show a variable's bytes at any time.",
        "export": "Write a trace, a profile or coverage for another tool.",
    },
    "Reproduce a failure": {
        "hunt": "Search for a schedule under which a program fails.",
        "races": "Find data races and lock cycles, even in a run that passed.",
        "replay": "Execute a recording or a bundle again.",
        "debug": "Open it in gdb, which can then go backwards too.",
    },
    "Compare": {
        "compare": "Run several builds, and find where they first diverge.",
        "diff": "Find where recordings first diverge.",
        "check": "Fail when a program's cost in instructions grew.",
    },
    "Set up": {
        "doctor": "Show what is installed, and how to get the rest.",
        "fetch": "Download a QEMU, a sysroot or a kernel.",
        "header": "Print emutrace.h, for a C program's own events.",
        "completion": "Print the script that completes commands in a shell.",
    },
}
COMMANDS = {name: summary for section in SECTIONS.values() for name, summary in section.items()}
# These pass the guest's exit status on, so their own failures need statuses that stand apart.
GUEST_COMMANDS = ("run", "vm", "record", "qemu", "replay")
YOUNG_OBJECTS = 200_000  # We make many objects that last, and few cycles.


class _ClosedStdout(io.TextIOWrapper):
    """Python would drop an answer without a word, or fail with a traceback."""

    class Bytes(io.BytesIO):
        def write(self, data: "Buffer") -> int:
            if bytes(data):
                raise EmutraceError("stdout is closed: send it to a file or a pipe")
            return 0

    def __init__(self) -> None:
        super().__init__(self.Bytes(), "utf-8", write_through=True)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        if ctx.resilient_parsing:  # Only a shell's request for completions is parsed so.
            from emutrace.cli.candidates import add_candidates

            add_candidates(command, cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if near := get_close_matches(args[0], COMMANDS, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        names = (name for name in COMMANDS if name.startswith(incomplete))
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name]) for name in names), *options]

    def invoke(self, ctx: click.Context) -> object:
        """Left to click, a closed pipe would give status 1, which stands for a finding."""
        try:
            status = super().invoke(ctx)
            if sys.stdout:  # It may have been closed for the guest.
                sys.stdout.flush()
        except BrokenPipeError:
            os._exit(141)  # A normal exit would try the closed pipe again.
        return status


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="emutrace")
def emutrace() -> None:
    """Trace every call and syscall of an unmodified Linux program, on stock QEMU.

    Start with `emutrace run PROGRAM`. Each command has a --help of its own.
    """


def main() -> None:
    arguments = sys.argv[1:] or ["--help"]
    # NumPy would start threads that we never use, and that would take the guest's signals.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # Python's last collection would only hold up the exit.
    own_failure = 125 if arguments[0] in GUEST_COMMANDS else 2
    if sys.stdout is None and arguments[0] not in GUEST_COMMANDS:
        sys.stdout = _ClosedStdout()
    try:
        status = emutrace.main(arguments, prog_name="emutrace", standalone_mode=False)
    except ProgramNotFound as error:
        _fail(error.message, 127 if arguments[0] in GUEST_COMMANDS else own_failure)
    except ProgramNotRunnable as error:
        _fail(error.message, 126 if arguments[0] in GUEST_COMMANDS else own_failure)
    except MachineFailed as error:
        _fail(error.message, own_failure, error.last_lines)
    except EmutraceError as error:
        _fail(error.message, own_failure)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "emutrace"
        _fail(f"{error.format_message()} See `{command} --help`.", own_failure)
    except click.Abort:
        _fail("interrupted", 130)
    except OSError as error:
        _fail(str(error), own_failure)
    except MemoryError:
        _fail("out of memory: free some, or raise `ulimit -v`", own_failure)
    sys.exit(status)


def _fail(message: str, status: int, details: tuple[str, ...] = ()) -> NoReturn:
    try:
        click.echo(f"emutrace: {printable(message)}", err=True)
        for line in details:
            click.echo(f"  | {printable(line)}", err=True)
    except OSError:  # Left to Python, the status would be 1, which stands for a finding.
        os._exit(status)
    sys.exit(status)
