"""emutrace info"""

from pathlib import Path

import click

from emutrace.base.text import printable
from emutrace.cli import options, reading
from emutrace.cli.render import facts
from emutrace.cli.render.text import print_json, quoted, table
from emutrace.recording import Recording

MOST_THREADS = 40


@click.command()
@options.recording
@click.option("--console", is_flag=True, help="Print what a VM wrote to its console.")
@options.as_json
def command(path: Path, console: bool, as_json: bool) -> None:
    """Say what a recording holds."""
    with reading.opened(path, "Reading") as recording:
        if console:
            for line in recording.console.splitlines():
                click.echo(printable(line))
            return
        if as_json:
            print_json(recording.info())
            return
        _print_facts(recording)
        fingerprint = recording.fingerprint  # Last, as only this takes a playback.
    click.echo(f"\n{'fingerprint':<16} {fingerprint}")


def _print_facts(recording: Recording) -> None:
    info, overview = recording.info(with_fingerprint=False), recording.overview
    lack = "incomplete" if recording.reaches_end else "cut off"
    state = "complete" if recording.complete else lack
    known = {
        "command": quoted(*info["command"]),
        "guest": f"{info['arch']}, {info['mode']} mode, QEMU {info['qemu']}",
        **({"kernel": f"Linux {info['kernel']}"} if info.get("kernel") else {}),
        "ending": facts.ending(recording.outcome).removeprefix("was "),
        "instructions": f"{overview.instructions:,} in {facts.population(recording)}",
        **dict(zip(["shares"], facts.spaces(overview), strict=False)),
        "time": f"{overview.start:,} to {overview.end:,}",
        "memory accesses": "recorded" if recording.has_accesses else "not recorded",
        "replayable": "yes" if recording.replayable else "no",
        "guessed frames": f"{overview.guessed_frames:,}",
        "format": f"version {info['format_version']}, {state}",
    }
    for name, value in [*known.items(), *(("note", each) for each in facts.caveats(recording))]:
        click.echo(f"{name:<16} {printable(value)}")
    rows = [
        (
            str(process.pid),
            str(thread.tid),
            f"{thread.instructions:,}",
            quoted(*process.command) if thread.tid == process.pid else f"  {thread.name}",
        )
        for process in overview.processes
        for thread in process.threads
    ]
    click.echo(
        "\n" + "\n".join(table(("pid", "tid", "instructions", "name"), rows[:MOST_THREADS], 3))
    )
    if len(rows) > MOST_THREADS:
        click.echo(f"... and {len(rows) - MOST_THREADS:,} more threads; --json lists all")
