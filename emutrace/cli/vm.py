"""emutrace vm"""

from typing import Any

import click

from emutrace.cli import guest_options, recorded
from emutrace.cli.output import quoted, remark
from emutrace.vm import trace
from emutrace.vm.request import VmRequest


@click.command(context_settings=recorded.SETTINGS)
@guest_options.of_vm
@click.option(
    "--seed", type=int, metavar="N", help="Vary the schedule, the clock and randomness, repeatably."
)
@click.option("--boot", is_flag=True, help="Trace the whole boot too.")
@click.option(
    "--paused",
    is_flag=True,
    help="Trace nothing until `emutrace ctl start`, or until the program asks.",
)
@click.option(
    "--console",
    metavar="FILE",
    help="Write the kernel's console here as it comes; the boot's too with --boot.",
)
@click.option("--system", is_flag=True, hidden=True)
@recorded.trace_options
@click.argument("command", metavar="PROGRAM [ARGS]...", nargs=-1)
def command(quiet: bool, dry_run: bool, system: bool, **given: Any) -> int:
    """Boot Linux, and trace its kernel and all processes while it runs a program.

    PROGRAM is a file of yours, which is copied in with its libraries, or a busybox command. The
    exit status is the program's, 124 after --timeout, and 125 after a panic or if emutrace fails.
    """
    recorded.require_program(given)
    request = VmRequest(**given)
    if dry_run:
        click.echo(quoted(*trace.dry_run(request, remark)))
        return 0
    return recorded.conclude(recorded.name_of(request), trace.trace_vm(request, remark), quiet)
