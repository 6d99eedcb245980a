"""emutrace vm"""

from typing import Any

import click

from emutrace.cli import options, running
from emutrace.cli.render.text import quoted, remark
from emutrace.vm import trace
from emutrace.vm.options import VmOptions


@click.command(context_settings=running.SETTINGS)
@options.of(VmOptions)
@click.option("--system", is_flag=True, hidden=True)
@options.quiet
@options.dry_run
@options.program
def command(quiet: bool, dry_run: bool, system: bool, **given: Any) -> int:
    """Boot Linux, and trace its kernel and all processes while it runs a program.

    PROGRAM is a file of yours, which is copied in with its libraries, or a busybox command. The
    exit status is the program's, 124 after --timeout, and 125 after a panic or if emutrace fails.
    """
    running.require_program(given)
    chosen = VmOptions(**given)
    if dry_run:
        click.echo(quoted(*trace.dry_run(chosen, remark)))
        return 0
    return running.conclude(running.name_of(chosen), trace.trace_vm(chosen, remark), quiet)
