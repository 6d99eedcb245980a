"""What going back in gdb costs, in a short run and in a long one."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

import emutrace
from benchmarks.queries import LONG, ROUND
from benchmarks.timing import EMUTRACE, table, timed

SHARES = (0.3, 0.6, 0.9)  # Of the run: where gdb goes.
STEPS = 7
TARGET = "1, and twice the short run's"


def debugging_table(folder: Path) -> Iterator[str]:
    recording, script = folder / "trace.emutrace", folder / "load.sql"

    def measure(rounds: int) -> tuple[int, dict[str, str]]:
        script.write_text(ROUND * rounds)
        program = ("sqlite3", ":memory:", f".read {script}")
        timed((*EMUTRACE, "record", "--no-export", "-o", recording, *program))
        end = emutrace.open(recording).overview.end
        return end, _measure(recording, end, folder / "seconds")

    short = measure(1)
    columns = {f"{end / 1e9:.1f} G": cells for end, cells in (short, measure(LONG // short[0] + 2))}
    return table(columns, {"`reverse-stepi`, s": TARGET, "`monitor goto` again, s": TARGET})


def _measure(recording: Path, end: int, log: Path) -> dict[str, str]:
    visits = [f"monitor goto {int(share * end)}" for share in SHARES]
    steps = {
        "`monitor goto` at first, s": visits,
        "`monitor goto` again, s": visits * 2,
        "`reverse-stepi`, s": ["reverse-stepi"] * STEPS,
    }
    words = ["-ex", f"python import time; log = open({str(log)!r}, 'w', 1)"]
    for each in (step for group in steps.values() for step in group):
        words += ["-ex", "python began = time.perf_counter()", "-ex", each]
        words += ["-ex", "python print(time.perf_counter() - began, file=log)"]
    timing = timed((*EMUTRACE, "debug", recording, "--", "-nx", "-batch", *words))
    took = map(float, log.read_text().split())
    cells = {title: f"{median(next(took) for _ in group):.3f}" for title, group in steps.items()}
    return {**cells, "`debug`, peak MB": f"{timing.peak_megabytes:.0f}"}
