"""How time and memory grow with the length of a run, and what the shortest run costs."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import emutrace
from benchmarks.programs import Bench
from benchmarks.timing import EMUTRACE, Timing, seconds, table
from benchmarks.workloads import Workload
from emutrace.arch import Arch

BILLIONS = (1, 3, 10, 30, 100)
MODES = ("run", "report", "record", "replay")
START_UPS = 21

Growth = dict[float, dict[str, Timing]]  # By billions of instructions, and mode.


def measure_growth(arch: Arch, folder: Path) -> Growth:
    bench, growth = Bench(Workload.find("sqlite3", arch), folder), Growth()

    def billions() -> float:
        return emutrace.open(bench.recording).overview.instructions / 1e9

    bench.time("run", 1)
    each_size = billions()
    for wanted in BILLIONS:
        timings = {mode: bench.time(mode, int(wanted / each_size) + 1) for mode in MODES}
        growth[billions()] = timings
    return growth


def growth_table(growth: Growth) -> Iterator[str]:
    columns = {
        f"{billions:.1f} G": {
            **{f"`{mode}`, s for 1 G": f"{took[mode].seconds / billions:.2f}" for mode in MODES},
            **{f"`{mode}`, peak MB": f"{took[mode].peak_megabytes:.0f}" for mode in MODES},
        }
        for billions, took in growth.items()
    }
    return table(columns, {"`run`, peak MB": "400"})


def plot(growth: Growth, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), layout="constrained")
    time, memory = figure.subplots(1, 2)
    for mode in MODES:
        timings = [took[mode] for took in growth.values()]
        time.loglog(list(growth), [each.seconds for each in timings], "o-", label=mode)
        memory.semilogx(list(growth), [each.peak_megabytes for each in timings], "o-")
    time.set(ylabel="seconds")
    time.yaxis.set_major_formatter("{x:g}")
    time.legend()
    memory.set(ylabel="peak MB, without QEMU's", ylim=(0, 400))
    for axes in (time, memory):
        axes.set(xlabel="billions of instructions")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)


def start_up_table(folder: Path) -> Iterator[str]:
    commands = (
        (*EMUTRACE, "run", "-o", str(folder / "true"), "/bin/true"),
        (sys.executable, "-c", "import numpy"),
    )
    works = [partial(subprocess.run, each, capture_output=True, check=True) for each in commands]
    pairs = [[seconds(work) for work in works] for _ in range(START_UPS)]
    title = "`run /bin/true` / `python -c 'import numpy'`"
    columns = {
        "ratio": {title: f"{median(ours / theirs for ours, theirs in pairs):.2f}"},
        "seconds": {title: ", ".join(f"{median(each):.2f}" for each in zip(*pairs, strict=True))},
    }
    return table(columns, {title: "3"})
