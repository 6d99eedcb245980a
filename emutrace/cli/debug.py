"""emutrace debug"""

from pathlib import Path

import click

from emutrace import arch
from emutrace.base.quantities import count
from emutrace.cli import options, reading
from emutrace.cli.render.text import remark
from emutrace.replay.gdb.launch import find_gdb, run_gdb
from emutrace.replay.kinds import replayer_of
from emutrace.replay.options import ReplayOptions


@click.command(epilog=options.TIME_HELP)
@options.recording
@click.argument("arguments", metavar="[-- GDB ARGS...]", nargs=-1)
@click.option(
    "--at",
    type=options.Parsed(count),
    metavar="T",
    help="Start at this time. [default: the crash, or else the start]",
)
@click.option("--pid", type=int, metavar="PID", help="Debug this process.")
@options.of(ReplayOptions, "qemu")
def command(
    path: Path, arguments: tuple[str, ...], at: int | None, pid: int | None, qemu: str | None
) -> int:
    """Open gdb on what `record` or `hunt` recorded, to go through it in both directions.

    In gdb, `monitor when` prints the time, and `monitor goto T` goes to one. The exit status is
    gdb's.
    """
    recording = reading.open_recording(path, qemu)
    replayer = replayer_of(recording, remark, qemu)
    gdb = find_gdb(arch.by_name(recording.reader.head["arch"]))
    if pid is not None:
        recording.places.process_images_of(pid)  # Raises unless it is a process.
    with replayer.debuggee(None if at is None else recording.moment(at), pid) as debuggee:
        return run_gdb(gdb, debuggee, arguments)
