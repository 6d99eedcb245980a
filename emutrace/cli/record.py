"""emutrace record"""

from typing import Any

import click

from emutrace.cli import options, running
from emutrace.cli.run import RunCommand, run_program
from emutrace.user.options import RecordOptions
from emutrace.user.run import record_program


class RecordCommand(RunCommand):
    def for_machines(self) -> click.Command:
        from emutrace.cli import record_machine

        return record_machine.command


@click.command(cls=RecordCommand, context_settings=running.SETTINGS)
@options.of(RecordOptions)
@click.option(
    "--system", is_flag=True, expose_value=False, help="Record in a VM, with the options of `vm`."
)
@options.quiet
@options.dry_run
@options.program
def command(quiet: bool, dry_run: bool, **given: Any) -> int:
    """Trace a program, and keep all that is needed to execute it again anywhere.

    The recording holds all that the program read. `replay`, `debug` and the questions about memory
    work on it, with no --mem.
    """
    return run_program(record_program, RecordOptions, quiet, dry_run, given)
