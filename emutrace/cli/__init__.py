"""The command line: one module per command, each imported only when it is used."""

import importlib
import os
import sys
from typing import NoReturn

import click

from emutrace.errors import EmutraceError, MachineFailed, ProgramNotFound, ProgramNotRunnable
from emutrace.text import printable

COMMANDS = (
    "run",
    "vm",
    "qemu",
    "ctl",
    "hunt",
    "replay",
    "info",
    "report",
    "stack",
    "syscalls",
    "events",
    "dump",
    "who-wrote",
    "memory",
    "export",
    "view",
    "diff",
    "compare",
    "check",
    "header",
    "doctor",
    "fetch",
)
# These pass the guest's exit status on, so their own failures need statuses that stand apart.
GUEST_COMMANDS = ("run", "vm", "qemu", "replay")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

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
    """Trace every call and syscall of an unmodified Linux program, on stock QEMU."""


def main() -> None:
    arguments = sys.argv[1:] or ["--help"]
    # NumPy would start threads that we never use, and that would take the guest's signals.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    own_failure = 125 if arguments[0] in GUEST_COMMANDS else 2
    try:
        status = emutrace.main(arguments, prog_name="emutrace", standalone_mode=False)
    except ProgramNotFound as error:
        _fail(str(error), 127 if arguments[0] in GUEST_COMMANDS else own_failure)
    except ProgramNotRunnable as error:
        _fail(str(error), 126 if arguments[0] in GUEST_COMMANDS else own_failure)
    except MachineFailed as error:
        _fail(str(error), own_failure, error.last_lines)
    except EmutraceError as error:
        _fail(str(error), own_failure)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "emutrace"
        _fail(f"{error.format_message()} See `{command} --help`.", own_failure)
    except click.Abort:
        _fail("interrupted", 130)
    except OSError as error:
        _fail(str(error), own_failure)
    sys.exit(status)


def _fail(message: str, status: int, details: tuple[str, ...] = ()) -> NoReturn:
    click.echo(f"emutrace: {printable(message)}", err=True)
    for line in details:
        click.echo(f"  | {printable(line)}", err=True)
    sys.exit(status)
