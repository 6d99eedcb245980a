"""emutrace check"""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from emutrace.check.options import CheckOptions
from emutrace.check.report import as_markdown, as_text
from emutrace.check.verdict import check
from emutrace.cli import options, running
from emutrace.cli.render.text import print_json, remark
from emutrace.cli.step_summary import open_markdown


@click.command(context_settings=running.SETTINGS)
@options.of(CheckOptions)
@options.markdown
@options.as_json
@options.program
def command(markdown: str | None, as_json: bool, **given: Any) -> int:
    """Fail when a program's cost in instructions grew.

    The CPU model, the environment, randomness and the lengths of paths are fixed, so the count is
    the same on every machine with the same QEMU and libraries. The exit status is 1 for a
    regression, and 2 for an error.
    """
    running.require_program(given)
    with open_markdown(Path(markdown)) if markdown else nullcontext() as summary:
        verdict = check(CheckOptions(**given), remark)
        if summary:
            summary.write(f"{as_markdown(verdict)}\n".encode())
            summary.publish()
    if as_json:
        print_json(asdict(verdict))
    else:
        click.echo(as_text(verdict))
    return int(not verdict.passed)
