"""emutrace qemu"""

from typing import Any

import click

from emutrace.cli import recorded
from emutrace.cli.output import quoted, remark
from emutrace.vm import own_qemu
from emutrace.vm.request import QemuRequest


@click.command(context_settings=recorded.SETTINGS)
@click.option(
    "--symbols",
    multiple=True,
    metavar="PATH",
    help="Name code from this file or folder: firmware, a Linux kernel, or the guest's programs.",
)
@click.option("--paused", is_flag=True, help="Trace nothing until `emutrace ctl start`.")
@recorded.trace_options
@click.argument("command", metavar="-- QEMU [ARGS]...", nargs=-1, required=True)
def command(quiet: bool, dry_run: bool, **given: Any) -> int:
    """Trace a qemu-system command line of your own.

    The exit status is QEMU's, or 124 after --timeout and 125 after a panic or if emutrace fails.
    """
    request = QemuRequest(**given)
    if dry_run:
        click.echo(quoted(*own_qemu.dry_run(request)))
        return 0
    return recorded.conclude(request.command[0], own_qemu.trace_qemu(request, remark), quiet)
