"""emutrace record --system"""

from typing import Any

import click

from emutrace.cli import options, running
from emutrace.cli.render.text import quoted, remark
from emutrace.replay.machine.record import record_machine
from emutrace.vm import trace
from emutrace.vm.options import VmOptions


@click.command(context_settings=running.SETTINGS)
@options.of(VmOptions)
@click.option("--system", is_flag=True, help="Record in a VM, as `emutrace vm`.")
@options.quiet
@options.dry_run
@options.program
def command(quiet: bool, dry_run: bool, **given: Any) -> int:
    """Trace a program, and keep all that is needed to execute it again anywhere.

    The recording holds every file that the program read. `replay`, `debug` and the questions about
    memory work on it, with no --mem.
    """
    del given["system"]
    running.require_program(given)
    chosen = VmOptions(**given)
    if dry_run:
        click.echo(quoted(*trace.dry_run(chosen, remark)))
        return 0
    return running.conclude(running.name_of(chosen), record_machine(chosen, remark), quiet)
