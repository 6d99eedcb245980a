"""What the commands that run a guest share: their arguments and their exit status."""

from collections.abc import Mapping
from typing import Any

import click

from emutrace.capture.options import ProgramOptions
from emutrace.capture.session import RunResult
from emutrace.cli.render import facts
from emutrace.cli.render.run_summary import summary_lines
from emutrace.cli.render.text import (
    remark,
)

TIMED_OUT, OWN_FAILURE = 124, 125
# Options come before PROGRAM; all that follows is the guest's.
SETTINGS = {"allow_interspersed_args": False}


def require_program(given: Mapping[str, Any]) -> None:
    if not given["command"] and given["image"] is None:
        raise click.UsageError("Missing argument 'PROGRAM [ARGS]...'.")


def name_of(options: ProgramOptions) -> str | None:
    """An image's entry point may come before what the user typed."""
    return options.argv[0] if options.image is None else None


def conclude(name: str | None, result: RunResult, quiet: bool) -> int:
    """Print the summary, and give the exit status."""
    name = name or result.recording.info(with_fingerprint=False)["command"][0]
    if not quiet:
        click.echo("\n".join(summary_lines(name, result)), err=True)
    for caveat in facts.caveats(result.recording):
        remark(caveat)
    outcome = result.recording.outcome
    if quiet and outcome.panic:
        remark(f"{name} {facts.ending(outcome)}")
    if (outcome.timed_out or outcome.deadlocked) and not outcome.panic:
        return TIMED_OUT
    return OWN_FAILURE if outcome.panic or outcome.exit_status is None else outcome.exit_status
