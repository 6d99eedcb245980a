"""Prints the tables of docs/performance.md."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks import figures, machines, scaling
from benchmarks.debugging import debugging_table
from benchmarks.export_speed import export_table
from benchmarks.programs import Bench
from benchmarks.queries import query_table
from benchmarks.timing import table
from benchmarks.workloads import WORKLOADS, Workload
from emutrace.arch import Arch, by_name

LOADS = (*WORKLOADS, "kernel")
PARTS = ("speed", "start-up", "growth", "hunts", "questions", "debugging", "exports")


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def speed_table(
    arch: Arch, loads: tuple[str, ...], seconds: float, rounds: int, quick: bool
) -> Iterator[str]:
    columns = {}
    for load in loads:
        with scratch() as folder:
            if load == "kernel":
                columns[load] = machines.measure_kernel(arch, folder, seconds, rounds, not quick)
            else:
                bench = Bench(Workload.find(load, arch), folder)
                columns[load] = bench.measure(seconds, rounds, not quick)
        click.echo(f"{load} on {arch.name}: {columns[load]}", err=True)
    yield f"{arch.name}:\n"
    yield from table(columns, figures.TARGETS)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--arch", "names", multiple=True, default=["aarch64", "x86_64"])
@click.option("--load", "loads", multiple=True, type=click.Choice(LOADS), default=LOADS)
@click.option("--seconds", default=10.0, help="How long plain QEMU should take for a load.")
@click.option("--rounds", default=3, type=click.IntRange(1))
@click.option("--quick", is_flag=True, help="Leave out --mem, callgrind and diff.")
@click.option("--plot", default="build/growth.png", type=click.Path(path_type=Path))
def main(
    parts: tuple[str, ...],
    names: tuple[str, ...],
    loads: tuple[str, ...],
    seconds: float,
    rounds: int,
    quick: bool,
    plot: Path,
) -> None:
    """Measure the PARTS, or all. Those that take one architecture take the last."""
    arches = [by_name(name) for name in names]

    def measure(part: str, folder: Path) -> Iterator[Iterator[str]]:
        if part == "speed":
            yield from (speed_table(arch, loads, seconds, rounds, quick) for arch in arches)
        elif part == "start-up":
            yield scaling.start_up_table(folder)
        elif part == "growth":
            growth = scaling.measure_growth(arches[-1], folder)
            yield scaling.growth_table(growth)
            plot.parent.mkdir(parents=True, exist_ok=True)
            scaling.plot(growth, plot)
        elif part == "hunts":
            yield machines.hunt_table(arches, folder, seconds, rounds)
        elif part == "questions":
            yield query_table(folder)
        elif part == "debugging":
            yield debugging_table(folder)
        else:
            yield export_table(arches[-1], folder, rounds)

    for part in parts or PARTS:
        with scratch() as folder:
            for lines in measure(part, folder):
                click.echo("\n".join([*lines, ""]))


main()
