"""emutrace qemu"""

from typing import Any

import click

from emutrace.cli import options, running
from emutrace.cli.render.text import quoted, remark
from emutrace.vm import own_qemu
from emutrace.vm.options import QemuOptions


@click.command(context_settings=running.SETTINGS)
@options.of(QemuOptions)
@options.quiet
@options.dry_run
@click.argument("command", metavar="-- QEMU [ARGS]...", nargs=-1, required=True)
def command(quiet: bool, dry_run: bool, **given: Any) -> int:
    """Trace a qemu-system command line of your own.

    The exit status is QEMU's, or 124 after --timeout and 125 after a panic or if emutrace fails.
    """
    chosen = QemuOptions(**given)
    if dry_run:
        click.echo(quoted(*own_qemu.dry_run(chosen)))
        return 0
    return running.conclude(chosen.argv[0], own_qemu.trace_qemu(chosen, remark), quiet)
