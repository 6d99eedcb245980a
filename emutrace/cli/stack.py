"""emutrace stack"""

from pathlib import Path

import click

from emutrace.cli import options
from emutrace.cli.output import frame_json, opened, print_json, stack_lines
from emutrace.text import printable, signal_name


@click.command()
@options.recording
@options.as_json
def command(path: Path, as_json: bool) -> None:
    """Show each thread's stack at the crash, or at the end."""
    with opened(path, "Replaying") as recording:
        stacks, signal = recording.stacks(), recording.outcome.signal
    if as_json:
        threads = [
            {**vars(each), "frames": [frame_json(frame) for frame in each.frames]}
            for each in stacks
        ]
        print_json({"signal": signal, "threads": threads})
        return
    if signal:
        click.echo(f"the program was killed by {signal_name(signal)}")
    for stack in stacks:
        state = [f"process {stack.pid}, thread {stack.tid} ({stack.name})"]
        state += ["took a fatal signal"] * stack.took_fatal_signal
        state += [f"in {stack.syscall}"] if stack.syscall else []
        click.secho(printable(", ".join(state)), bold=True)
        for line in stack_lines(stack.frames):
            click.echo(f"  {line}")
