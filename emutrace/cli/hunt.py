"""emutrace hunt"""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output
from emutrace.cli import options, running
from emutrace.cli.render import run_summary
from emutrace.cli.render.divergence import divergence_lines
from emutrace.cli.render.text import frame_json, print_json, quoted, remark
from emutrace.cli.step_summary import open_markdown
from emutrace.compare.divergence import first_divergence
from emutrace.compare.result import divergence_json
from emutrace.hunt import reports
from emutrace.hunt.found import Hunt, HuntInterrupted
from emutrace.hunt.hunt import dry_run as qemu_command
from emutrace.hunt.hunt import hunt
from emutrace.hunt.options import HuntOptions
from emutrace.hunt.search import Trial

FOUND, INTERRUPTED = 1, 128 + signal.SIGINT
LOGGED_EVERY, MOST_LOGGED = 25, 100  # Seeds, where there is no terminal.


@click.command(context_settings=running.SETTINGS)
@options.of(HuntOptions)
@click.option("--junit", metavar="FILE", help="Write JUnit XML, with a test case for each seed.")
@options.markdown
@options.as_json
@options.quiet
@options.dry_run
@options.program
def command(
    quiet: bool, dry_run: bool, as_json: bool, junit: str | None, markdown: str | None, **given: Any
) -> int:
    """Run a program under one seed after another, until it fails.

    Each run sees your files but can't change them, and has no network. `hunt` then traces that
    seed and a passing one, and writes NAME.bundle for `emutrace replay`. --timeout is each seed's
    virtual time, and is 60 by default. The exit status is 1 if a seed failed.
    """
    running.require_program(given)
    chosen = HuntOptions(**given)
    if dry_run:
        click.echo(quoted(*qemu_command(chosen, remark)))
        return 0
    with ExitStack() as resources:
        # Opened first, so that a wrong path does not cost the hunt.
        xml = resources.enter_context(Output(Path(junit))) if junit else None
        text = resources.enter_context(open_markdown(Path(markdown))) if markdown else None
        found, is_cut_short = _hunt(chosen, quiet)
        divergence, place = _divergence(found)
        for output, content in (
            (xml, reports.as_junit(found)),
            (text, reports.as_markdown(found, divergence).encode()),
        ):
            if output:
                output.write(content)
                output.publish()
    for doubt in found.doubts:
        remark(doubt)
    if as_json:
        print_json({**reports.as_json(found), "first_divergence": place, "cause": _cause(found)})
    else:
        lines = _tally(found) if is_cut_short else _lines(chosen, found, divergence)
        click.echo("\n".join(lines))
    return INTERRUPTED if is_cut_short else FOUND if found.failures else 0


def _hunt(chosen: HuntOptions, quiet: bool) -> tuple[Hunt, bool]:
    """Also say whether it was interrupted, as by a CI job's time limit."""
    with ExitStack() as display:
        try:
            return hunt(chosen, remark, _progress(chosen, display, quiet)), False
        except HuntInterrupted as interruption:
            return interruption.found, True


def _progress(chosen: HuntOptions, display: ExitStack, quiet: bool) -> Callable[[Trial], None]:
    total, counts = chosen.seeds[-1] - chosen.seeds[0] + 1, [0, 0]
    bar: Any = None
    logged_every = max(LOGGED_EVERY, total // MOST_LOGGED)
    if sys.stderr.isatty() and not quiet:
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        bar = display.enter_context(
            Progress(*columns, console=Console(stderr=True), transient=True)
        )
        task = bar.add_task("Hunting", total=total)

    def on_trial(trial: Trial) -> None:
        counts[trial.behaviour.has_failed] += 1
        if bar:
            bar.update(task, advance=1, description=f"Hunting, {counts[True]} failed")
        elif not quiet and (trial.behaviour.has_failed or sum(counts) % logged_every == 0):
            remark(f"seed {trial.seed}: {reports.verdict(trial)} ({sum(counts):,} of {total:,})")

    return on_trial


def _divergence(found: Hunt) -> tuple[list[str], object]:
    """Say where the failing and the passing seed diverge: as text, and as JSON."""
    if not (found.in_vm and found.failing and found.passing):
        return [], None
    try:
        place = first_divergence(found.failing.recording, found.passing.recording)
    except EmutraceError as error:  # The hunt's own result stands without it.
        return [f"the two could not be compared: {error}"], None
    labels = (f"seed {found.failures[0].seed}", f"seed {found.passing_seed}")
    return divergence_lines(place, labels), divergence_json(place)


def _cause(found: Hunt) -> object:
    if not (cause := found.cause):
        return None
    events = [{**vars(x), "frames": list(map(frame_json, x.frames))} for x in cause.events]
    return {**vars(cause), "events": events}


def _tally(found: Hunt) -> Iterator[str]:
    yield reports.rate(found)
    for first in found.failures[:1]:
        yield f"seed {first.seed} fails: {reports.verdict(first)}"
        yield f"to trace it, hunt again with --seeds {first.seed}"


def _lines(chosen: HuntOptions, found: Hunt, divergence: list[str]) -> Iterator[str]:
    if not found.failing or chosen.exhaustive:
        yield reports.rate(found)
    if not found.failing:
        has_one_vcpu = found.in_vm and chosen.smp == 1
        yield "for more chances, widen --seeds" + ", or add --smp 2" * has_one_vcpu
        if (old := chosen.output_file(".bundle")).exists():
            yield f"{quoted(old)} and the traces beside it are from an earlier hunt"
        return
    first = found.failures[0]
    yield f"seed {first.seed} fails: {reports.verdict(first)}"
    yield from (f"  | {line}" for line in reports.first_output(found))
    if not (found.cause and found.cause.kind == "deadlock"):
        yield from run_summary.last_stacks(found.failing.recording)
    yield from reports.explanation(found)
    yield from run_summary.written(found.failing)
    if found.passing:
        yield f"seed {found.passing_seed} passes"
        yield from run_summary.written(found.passing)
        yield from divergence
    else:
        yield f"no seed passed ({reports.rate(found)}), so this may be no matter of chance"
    if found.bundle:
        yield from reports.bundle_lines(found)
        yield f"to run the failure again, anywhere: emutrace replay {quoted(found.bundle)}"
