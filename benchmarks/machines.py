"""Prints the table of docs/performance.md for `vm` and `hunt`. Every figure is a ratio of runs that
took turns."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median
from threading import Event

import click

from emutrace.guest.cpio import regular_file, write_archive
from emutrace.record.emulator import path_to, scratch_file
from emutrace.tracing.hunt.search import local_workers, trials
from emutrace.tracing.machine import launch, snapshots
from emutrace.tracing.machine.assembly import assemble_guest
from emutrace.tracing.machine.guest import Guest
from emutrace.tracing.machine.request import VmRequest
from emutrace.tracing.machine.run import run_untraced
from emutrace.tracing.machine.start_up import StartUp
from emutrace.tracing.machine.vm import trace_guest

# Programs, and the kernel's forks, execs, faults, pipes and files.
LOAD = """for i in $(seq {}); do
    seq 20000 | sort -r | gzip >f; gunzip <f | md5sum; ls -lR /sys/bus
done >/dev/null"""
SEEDS = range(1, 13)
TARGETS = {
    "tracing": "1.5",
    "tracing off": "1.05",
    "warm `vm true` over a plain boot": "1",
    "a seed of `true` over a plain boot": "0.25",
}


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def plain_boot(guest: Guest, script: str) -> None:
    """The same machine with no plugin, whose init runs a script instead of receiving one."""
    with ExitStack() as resources:
        guest.initramfs(initramfs := scratch_file(resources))
        files = {launch.SCRIPT: f"{script}\nreboot -f\n", launch.VARIATION: ""}
        entries = {path: regular_file(text.encode()) for path, text in files.items()}
        write_archive(initramfs, {**entries, **launch.LAST_FILE})
        initramfs.flush()
        machine = StartUp(guest, snapshots.cold_options(guest, path_to(initramfs)), (), resources)
        machine.ask("cont")
        machine.wait_until(lambda: "SHUTDOWN" in machine.monitor.events)


def measure(arch: str, size: int, rounds: int) -> dict[str, str]:
    short = VmRequest(("true",), arch=arch, export=False)
    long = replace(short, command=("sh", "-c", LOAD.format(size)))
    with ExitStack() as resources:
        idle, busy = (assemble_guest(each, resources, print) for each in (short, long))

        def hunt(jobs: int, seeds: range = SEEDS) -> None:
            with local_workers(idle, 60, jobs, print) as workers:
                list(trials(workers, seeds))

        vm_true = [sys.executable, "-m", "emutrace", "vm", "-q", "--arch", arch, "true"]
        works: dict[str, Callable[[], object]] = {
            "boot": partial(plain_boot, idle, ""),
            "plain": partial(plain_boot, idle, LOAD.format(size)),
            "off": partial(run_untraced, busy, None, print, Event()),
            "traced": partial(trace_guest, busy, long, print),
            "off, idle": partial(run_untraced, idle, None, print, Event()),
            "traced, idle": partial(trace_guest, idle, short, print),
            "vm true": partial(subprocess.run, vm_true, check=True),
            "one job": partial(hunt, 1),
            "two jobs": partial(hunt, 2),
        }
        hunt(2, SEEDS[:3])  # It makes the snapshots.
        times = [{name: seconds(work) for name, work in works.items()} for _ in range(rounds)]

    def typical(figure: Callable[[dict[str, float]], float], digits: int = 2) -> str:
        return f"{median(map(figure, times)):.{digits}f}"

    def load(took: dict[str, float]) -> float:
        return took["plain"] - took["boot"]

    return {
        "plain boot, s": typical(lambda took: took["boot"], 1),
        "the load without a plugin, s": typical(load, 1),
        "tracing": typical(lambda took: (took["traced"] - took["traced, idle"]) / load(took)),
        "tracing off": typical(lambda took: (took["off"] - took["off, idle"]) / load(took)),
        "warm `vm true` over a plain boot": typical(lambda took: took["vm true"] / took["boot"]),
        "a seed of `true` over a plain boot": typical(
            lambda took: took["one job"] / len(SEEDS) / took["boot"]
        ),
        "seeds a minute, `--jobs 1`": typical(lambda took: 60 * len(SEEDS) / took["one job"], 0),
        "seeds a minute, `--jobs 2`": typical(lambda took: 60 * len(SEEDS) / took["two jobs"], 0),
    }


@click.command()
@click.option("--arch", "arches", multiple=True, default=["aarch64", "x86_64", "riscv64"])
@click.option("--size", default=15, help="Rounds of the guest's load.")
@click.option("--rounds", default=3, type=click.IntRange(1))
def main(arches: tuple[str, ...], size: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        columns = {arch: measure(arch, size, rounds) for arch in arches}
    click.echo(f"| | target | {' | '.join(columns)} |\n|---|{'---:|' * (len(columns) + 1)}")
    for row in next(iter(columns.values())):
        cells = (each[row] for each in columns.values())
        click.echo(f"| {row} | {TARGETS.get(row, '')} | {' | '.join(cells)} |")


main()
