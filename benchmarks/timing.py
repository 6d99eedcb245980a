"""Timing commands, and printing tables."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

EMUTRACE = (sys.executable, "-m", "emutrace")

Command = Sequence[object]


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_megabytes: float  # Of the process itself, without its children.


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def timed(command: Command, environment: Mapping[str, str] | None = None) -> Timing:
    argv, quiet, peak = [*map(str, command)], subprocess.DEVNULL, 0
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(argv, stdin=quiet, stdout=quiet, stderr=log, env=environment)
        while process.returncode is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.01)
        took = time.perf_counter() - began
        if process.returncode not in ((0, 1) if "diff" in argv else (0,)):  # 1: a divergence.
            log.seek(0)
            raise SystemExit(f"{' '.join(argv)} failed:\n{log.read()}")
    return Timing(took, peak * 1024 / 1e6)


def table(columns: Mapping[str, Mapping[str, str]], targets: Mapping[str, str]) -> Iterator[str]:
    yield f"| | target | {' | '.join(columns)} |"
    yield f"|---|{'---:|' * (len(columns) + 1)}"
    for row in {row: None for column in columns.values() for row in column}:
        cells = (column.get(row, "") for column in columns.values())
        yield f"| {row} | {targets.get(row, '')} | {' | '.join(cells)} |"
