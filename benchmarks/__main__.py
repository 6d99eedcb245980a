"""Prints the table of docs/performance.md."""

import tempfile
from pathlib import Path
from statistics import median

import click

from benchmarks.export_speed import export_table
from benchmarks.measure import DIFF_ROW, EVERY_ROUND, ONCE, Bench, Result
from benchmarks.queries import query_table
from benchmarks.workloads import WORKLOADS, Workload
from emutrace.arch import by_name

TARGETS = {"run --no-export": "1.5", "run": "2.2", "report": "0.6", "run --mem --no-export": "3"}


def column(result: Result) -> dict[str, str]:
    ratios = {mode: result.ratio(mode) for mode in (*EVERY_ROUND, DIFF_ROW, *ONCE)}
    return {
        "instructions, G": f"{result.instructions / 1e9:.1f}",
        "plain QEMU, s": f"{median(result.plain):.1f}",
        **{mode: f"{ratio:.2f}" if ratio else "" for mode, ratio in ratios.items()},
        "bits an instruction": f"{result.bits:.3f}",
        "controller's peak, MB": f"{result.megabytes:.0f}",
    }


@click.command()
@click.option("--arch", "arches", multiple=True, default=["aarch64", "x86_64"])
@click.option("--program", "programs", multiple=True, type=click.Choice(list(WORKLOADS)))
@click.option("--seconds", default=10.0, help="The least that plain QEMU should take.")
@click.option("--rounds", default=3, type=click.IntRange(1))
@click.option("--quick", is_flag=True, help="Leave out --mem, callgrind, queries and the long run.")
def main(
    arches: tuple[str, ...], programs: tuple[str, ...], seconds: float, rounds: int, quick: bool
) -> None:
    columns, long_run = {}, ""
    for arch in map(by_name, arches):
        for program in programs or WORKLOADS:
            with tempfile.TemporaryDirectory() as folder:
                title = f"{program} {arch.name}"
                bench = Bench(Workload.find(program, arch), Path(folder), seconds)
                result = bench.measure(rounds, not quick)
                columns[title] = column(result)
                click.echo(f"{title}: {result}", err=True)
                if not quick and not long_run:
                    long_run = f"{title}, ten times longer: {bench.peak_megabytes(10):.0f} MB"
                    click.echo(long_run, err=True)
    targets = {
        **TARGETS,
        DIFF_ROW: "1.5",
        "bits an instruction": "0.06",
        "controller's peak, MB": "400",
    }
    click.echo(f"| | target | {' | '.join(columns)} |\n|---|{'---:|' * (len(columns) + 1)}")
    for row in next(iter(columns.values())):
        cells = (each[row] for each in columns.values())
        click.echo(f"| {row} | {targets.get(row, '')} | {' | '.join(cells)} |")
    click.echo(f"\n{long_run}")
    click.echo("\n".join(["", *export_table(arches[-1], rounds)]))
    if not quick:
        click.echo("\n".join(["", *query_table()]))


main()
