"""How often `hunt` finds the bugs of a folder of programs, beside plain reruns.

    python -m benchmarks.searches FOLDER

Each C file there is one program, and so is each executable. Its name says whether some schedule
fails it: `_bad` and `_sat` do, and `_ok` and `_unsat` don't, as in SCTBench.
"""

import os
import resource
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from emutrace.base.text import say_nothing
from emutrace.hunt.isolated import TrialRunner
from emutrace.hunt.options import HuntOptions
from emutrace.hunt.search import thread_workers, trials

IS_BUGGY = {"bad": True, "sat": True, "ok": False, "unsat": False}
HANG_SECONDS, MOST_HANGS = 1, 3


def processor_seconds() -> float:
    uses = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in uses)


def built(source: Path, folder: Path) -> Path:
    if source.suffix != ".c":
        return source.absolute()
    program = folder / source.stem
    subprocess.run(["gcc", "-w", "-O0", "-g", "-pthread", source, "-o", program], check=True)
    return program


def native_failures(program: Path, runs: int) -> str:
    """Each hang takes a while, so a few of them end the count."""
    failed = hangs = done = 0
    while done < runs and hangs < MOST_HANGS:
        status = None
        with suppress(subprocess.TimeoutExpired):
            status = subprocess.run([program], capture_output=True, timeout=HANG_SECONDS).returncode
        done, failed, hangs = done + 1, failed + (status != 0), hangs + (status is None)
    return f"{failed} of {done}"


def failing_seeds(program: Path, seeds: range, jobs: int) -> tuple[list[int], float]:
    """Also give a trial's processor time."""
    with ExitStack() as resources:
        runner = TrialRunner(HuntOptions(program), resources, say_nothing)
        runner.survey()
        began = processor_seconds()
        with thread_workers(runner.try_seed, jobs) as workers:
            failed = [each.seed for each in trials(workers, seeds) if each.behaviour.has_failed]
    return failed, (processor_seconds() - began) / len(seeds)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seeds", default=200, type=click.IntRange(1))
@click.option("--reruns", default=200, type=click.IntRange(0))
@click.option("--jobs", default=len(os.sched_getaffinity(0)), type=click.IntRange(1))
def main(folder: Path, seeds: int, reruns: int, jobs: int) -> None:
    click.echo(f"| | native failures | failures in {seeds} seeds | the first | ms a trial |")
    click.echo("|---|---:|---:|---:|---:|")
    wrong: dict[bool, list[str]] = {True: [], False: []}
    for source in sorted(folder.iterdir()):
        is_buggy = IS_BUGGY.get(source.stem.rpartition("_")[2])
        if is_buggy is None or not (source.suffix == ".c" or os.access(source, os.X_OK)):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            program = built(source, Path(scratch))
            failed, cost = failing_seeds(program, range(1, seeds + 1), jobs)
            cells = (native_failures(program, reruns), len(failed), min(failed, default=""))
        click.echo(f"| {source.stem} | {' | '.join(map(str, cells))} | {cost * 1000:.0f} |")
        wrong[is_buggy] += [source.stem] * (is_buggy != bool(failed))
    for label, names in zip(("Missed", "Failed though correct"), wrong.values(), strict=True):
        click.echo(f"\n{label}: {', '.join(names) or 'none'}")


if __name__ == "__main__":
    main()
