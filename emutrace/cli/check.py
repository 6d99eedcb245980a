"""emutrace check"""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from emutrace.capture.request import RunRequest
from emutrace.check.report import as_markdown, as_text
from emutrace.check.verdict import DEFAULT_RUNS, DEFAULT_TOLERANCE, check
from emutrace.cli import options, recorded
from emutrace.cli.image_options import image_options
from emutrace.cli.output import print_json, remark
from emutrace.cli.step_summary import open_markdown


def _percent(ctx: click.Context, param: click.Parameter, value: str) -> float:
    try:
        return float(value.strip().removesuffix("%"))
    except ValueError:
        raise click.BadParameter(f"{value!r} is not a percentage such as 1 or 0.5%.") from None


@click.command(context_settings=recorded.SETTINGS)
@click.option("--baseline", required=True, metavar="FILE", help="The count to hold against.")
@click.option("--update", is_flag=True, help="Write the baseline instead.")
@click.option(
    "--tolerance",
    default=f"{DEFAULT_TOLERANCE:g}",
    callback=_percent,
    show_default=True,
    metavar="PERCENT",
    help="The growth that still passes.",
)
@click.option(
    "--function", metavar="F", help="Count only the calls of F. [default: the baseline's]"
)
@click.option(
    "--runs",
    type=click.IntRange(1),
    default=DEFAULT_RUNS,
    metavar="N",
    help=f"Run N times, to see that the count repeats. [default: {DEFAULT_RUNS}]",
)
@click.option("--cpu", metavar="MODEL", help="QEMU's CPU model. [default: the baseline's]")
@click.option("--arch", metavar="A", help="Check that PROGRAM is for this architecture.")
@click.option("--sysroot", metavar="DIR", help="Where the guest's loader and libraries are.")
@image_options
@options.stdin_file
@click.option("--qemu", metavar="PATH", help="The user-mode QEMU to run.")
@click.option("--timeout", type=float, metavar="S", help="Fail if a run takes over S seconds.")
@options.markdown
@options.as_json
@click.argument("command", metavar="PROGRAM [ARGS]...", nargs=-1)
def command(baseline: str, markdown: str | None, as_json: bool, **given: Any) -> int:
    """Fail when a program's cost in instructions grew.

    The CPU model, the environment, randomness and the lengths of paths are fixed, so the count is
    the same on every machine with the same QEMU and libraries. The exit status is 1 for a
    regression, and 2 for an error.
    """
    recorded.require_program(given)
    how = {name: given.pop(name) for name in ("update", "tolerance", "function", "runs", "stdin")}
    with open_markdown(Path(markdown)) if markdown else nullcontext() as summary:
        verdict = check(RunRequest(**given), baseline, remark=remark, **how)
        if summary:
            summary.write(f"{as_markdown(verdict)}\n".encode())
            summary.publish()
    if as_json:
        print_json(asdict(verdict))
    else:
        click.echo(as_text(verdict))
    return int(not verdict.passed)
