"""emutrace compare"""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from emutrace.capture.output_names import OutputName, set_aside
from emutrace.check.options import CheckOptions
from emutrace.cli import comparing, options
from emutrace.cli.render.text import remark
from emutrace.cli.run import original_environment
from emutrace.compare.result import compare
from emutrace.user.builds import for_images, for_programs, run_builds
from emutrace.user.options import RunOptions


class CompareCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click would drop the `--` that parts the programs from their arguments."""
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["arguments"] = tuple(args[end + 1 :])
        return rest


@click.command(cls=CompareCommand)
@click.option(
    "-o",
    "--output",
    default="compare",
    metavar="NAME",
    help="Write NAME.a.emutrace and so on, and NAME.pftrace. [default: compare]",
)
@comparing.comparison_options
@click.option(
    "--image",
    "images",
    multiple=True,
    metavar="REF",
    help="Run one command in each architecture of this image, or in each of several images.",
)
@click.option("--arch", "arches", multiple=True, metavar="A", help="Choose among the image's.")
@options.of(RunOptions, "entrypoint", "workdir", "env", "timeout", "debug_dirs", "export")
@options.of(CheckOptions, "stdin")
@click.argument("programs", metavar="PROGRAM PROGRAM... [-- ARGS]", nargs=-1)
def command(
    programs: tuple[str, ...],
    arguments: tuple[str, ...],
    images: tuple[str, ...],
    arches: tuple[str, ...],
    stdin: str | None,
    html: Path | None,
    limit: int | None,
    as_json: bool,
    **given: Any,
) -> int:
    """Run builds of one program, and find where they first diverge.

    Each gets the same ARGS, input and randomness. The exit status is 1 if the runs diverge, or
    differ in their output or exit status, and 2 if work that might differ ran untraced.
    """
    if arches and not images:
        raise click.UsageError("--arch is for --image: a PROGRAM's header names its own.")
    image = images[0] if images else None
    common = RunOptions(image=image, environment=original_environment(), **given)
    resources = click.get_current_context().with_resource(ExitStack())
    name = OutputName(common.output_file(""), resources, remark)
    common = replace(common, output=name.file(""))
    trace = name.file(".pftrace") if common.export else None
    comparing.require_writable(trace, html)
    if images:
        common = replace(common, command=(*programs, *arguments))
        builds, argv0 = for_images(common, images, arches), None
    else:
        builds, argv0 = for_programs(common, programs, arguments)
    set_aside(name.file(".pftrace"))  # It shows the recordings that are about to be replaced.
    runs = run_builds(builds, argv0, stdin, remark)
    recordings = [each.recording for each in runs]
    comparison = compare(recordings, [each.streams for each in runs])
    return comparing.conclude(recordings, comparison, trace, html, limit, as_json)
