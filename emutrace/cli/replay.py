"""emutrace replay"""

from contextlib import ExitStack
from typing import Any

import click

from emutrace.base.text import printable
from emutrace.cli import options, running
from emutrace.cli.render.text import remark
from emutrace.replay.debugging import debug
from emutrace.replay.gdb_port import listen
from emutrace.replay.options import ReplayOptions
from emutrace.replay.rerun import Replay, replay, unbundle


@click.command()
@click.argument("bundle", metavar="BUNDLE")
@options.of(ReplayOptions)
@click.option(
    "--gdb",
    "port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Then run it under gdb, which connects to this port as your user.",
)
@options.quiet
def command(port: int | None, quiet: bool, **given: Any) -> int:
    """Run the failure that `emutrace hunt` found again, traced.

    The exit status is the program's, as for `emutrace vm`, or 125 if the run was not the same.
    """
    chosen = ReplayOptions(**given)
    with ExitStack() as resources:
        listener = resources.enter_context(listen(port)) if port else None
        opened = unbundle(chosen, resources)
        again = replay(opened, chosen, remark)
        status = running.conclude(None, again.result, quiet)
        if again.differences:
            changed = ", ".join(again.differences)
            remark(f"this is NOT the bundle's run: its {changed} changed; {_cause(again)}")
            return running.OWN_FAILURE
        if not quiet:
            checked = again.result.recording.fingerprint
            expected = opened.manifest.expected
            same = "ending and output" if expected and expected.behaviour.digest else "ending"
            remark(f"the same {same} as in the bundle; fingerprint {checked}")
        if listener:
            debug(opened.guest, again.result, listener, remark)
        return status


def _cause(again: Replay) -> str:
    if not again.other_qemu and (names := again.lacking_variables or again.taken_variables):
        return f"set {printable(', '.join(names))} as for the hunt, and check that QEMU is the same"
    cause = again.other_qemu or "the bundle was changed, or this QEMU is another build"
    return f"{cause} (see `emutrace fetch qemu --system --help`)"
