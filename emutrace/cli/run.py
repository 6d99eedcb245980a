"""emutrace run"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from emutrace.analysis.stacks import CRASH_SIGNALS
from emutrace.cli import options, summary
from emutrace.cli.image_options import image_options
from emutrace.cli.output import export_notes, plural, quoted, remark, stack_lines, thread_heading
from emutrace.recording import Recording
from emutrace.tracing.launchers import open_launcher
from emutrace.tracing.request import RunRequest
from emutrace.tracing.run import RunResult, trace

TIMED_OUT = 124
MOST_STACKS, MOST_FRAMES = 3, 24


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--arch", metavar="A", help="Check that PROGRAM is for this architecture.")
@click.option(
    "-o", "--output", default="trace", metavar="NAME", help="Write NAME.emutrace and NAME.pftrace."
)
@click.option("--sysroot", metavar="DIR", help="Where the guest's loader and libraries are.")
@image_options
@click.option("--qemu", metavar="PATH", help="The user-mode QEMU to run.")
@click.option("--mem", is_flag=True, help="Record memory accesses too.")
@click.option("--start-at", metavar="F", help="Start recording when function F is first called.")
@click.option(
    "--stop-at", metavar="F", help="Stop recording when F is called; the program goes on."
)
@click.option("--last", type=options.Count(1), metavar="N", help="Keep the last N instructions.")
@click.option(
    "--timeout",
    type=float,
    metavar="S",
    help="Kill the program after S seconds.",
)
@click.option(
    "--debug-dir", "debug_dirs", multiple=True, metavar="DIR", help="Look for debug files here too."
)
@click.option("--export/--no-export", default=True, help="Write the Perfetto trace (the default).")
@click.option("-q", "--quiet", is_flag=True, help="Print no summary.")
@click.option("--dry-run", is_flag=True, help="Print the QEMU command line and run nothing.")
@click.argument("command", metavar="PROGRAM [ARGS]...", nargs=-1)
def command(quiet: bool, dry_run: bool, **given: Any) -> int:
    """Trace a Linux program and its children.

    Options come before PROGRAM; all that follows is the program's. The exit status is the
    program's too, or 124 after --timeout and 125 if emutrace itself fails.
    """
    if not given["command"] and given["image"] is None:
        raise click.UsageError("Missing argument 'PROGRAM [ARGS]...'.")
    request = RunRequest(**given, environment=_original_environment())
    if dry_run:
        with open_launcher(request, remark) as launcher:
            click.echo(quoted(*launcher.first_command({"arena": "ID", "guest": "0"}).argv))
        return 0
    result = trace(request, remark)
    if not quiet:
        click.echo("\n".join(_summary(request, result)), err=True)
    for caveat in summary.caveats(result.recording):
        remark(caveat)
    outcome = result.recording.outcome
    return TIMED_OUT if outcome.timed_out else outcome.exit_status or 0


def _original_environment() -> dict[str, str]:
    """Python and we have both added to os.environ, and the guest must not see that."""
    variables = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return dict(each.partition("=")[::2] for each in variables if "=" in each[1:])


def _summary(request: RunRequest, result: RunResult) -> Iterator[str]:
    recording = result.recording
    in_image = request.image is not None  # Its entry point may have come first.
    name = recording.info(with_fingerprint=False)["command"][0] if in_image else request.command[0]
    yield f"emutrace: {quoted(name)} {summary.ending(recording.outcome)}"
    yield from _crash(request, recording)
    count = plural(recording.overview.instructions, "instruction")
    yield f"  {count} in {summary.population(recording)}"
    yield from (f"    {line}" for line in summary.hottest(recording))
    yield f"  wrote {quoted(recording.path)} ({_size(recording.path)})"
    if result.trace and result.exported:
        slices = plural(result.exported.slices, "slice")
        yield f"  wrote {quoted(result.trace)} ({_size(result.trace)}, {slices})"
        yield from (f"    {note}" for note in export_notes(result.exported, recording))
    yield f"  view it with: emutrace view {quoted(result.trace or recording.path)}"


def _crash(request: RunRequest, recording: Recording) -> Iterator[str]:
    outcome, stacks = recording.outcome, recording.stacks()
    shown = [
        each
        for each in stacks
        if each.took_fatal_signal and each.signal in (*CRASH_SIGNALS, outcome.signal or 0)
    ]
    if not shown and (outcome.signal or outcome.timed_out or request.stop_at):
        shown = stacks
    for stack in shown[:MOST_STACKS]:
        yield f"  {thread_heading(stack)}:"
        yield from (f"    {line}" for line in stack_lines(stack.frames, MOST_FRAMES))
    if shown and len(stacks) > len(shown[:MOST_STACKS]):
        yield f"  for the other threads: emutrace stack {quoted(recording.path)}"


def _size(path: Path) -> str:
    size = path.stat().st_size
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.{size < 10_000:d}f} kB"
