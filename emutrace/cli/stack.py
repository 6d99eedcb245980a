"""emutrace stack"""

from pathlib import Path

import click

from emutrace.base.text import printable
from emutrace.cli import options, reading
from emutrace.cli.render import facts
from emutrace.cli.render.text import frame_json, print_json, remark, stack_lines, thread_heading
from emutrace.recording import Recording


@click.command(epilog=options.TIME_HELP)
@options.recording
@options.of(Recording.stacks)
@reading.symbols
@options.as_json
def command(path: Path, at: int | None, symbols: tuple[str, ...], as_json: bool) -> None:
    """Show each thread's stack at the crash, at the end, or at any other time."""
    with reading.opened(path, "Reading", symbols) as recording:
        stacks, outcome = recording.stacks(at), recording.outcome
        notes = list(facts.unbounded(recording, (f.function for s in stacks for f in s.frames)))
    for note in notes:
        remark(note)
    if as_json:
        threads = [
            {
                **vars(each),
                "frames": [frame_json(frame) for frame in each.frames],
                "fault_address": None if each.fault_address is None else hex(each.fault_address),
            }
            for each in stacks
        ]
        fault = threads[0]["fault_address"] if threads else None
        print_json(
            {"signal": outcome.signal, "fault_address": fault, "time": at, "threads": threads}
        )
        return
    if at is not None:
        click.echo(f"at {at}" + ("" if stacks else ", no thread was traced"))
    elif outcome.stopped_at:
        click.echo(printable(f"the recording stopped at a call of {outcome.stopped_at}"))
    elif outcome.was_paused and outcome.signal and not any(each.signal for each in stacks):
        click.echo(f"the recording ends before the program {facts.ending(outcome)}")
    else:
        click.echo(printable(f"the program {facts.ending(outcome)}"))
    for stack in stacks:
        click.secho(thread_heading(stack), bold=True)
        for line in stack_lines(stack.frames):
            click.echo(f"  {line}")
