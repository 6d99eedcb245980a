"""Times questions to recordings: seeking in a short and a long one, and who-wrote."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import emutrace
from benchmarks.timing import EMUTRACE, timed
from benchmarks.workloads import SQL
from emutrace.arch import by_name
from emutrace.provision.qemu.search import find_qemu

LONG, WITH_ACCESSES = 10**10, 10**9  # Instructions.
ROUND = SQL.replace("50000", "7000")  # About 100 M instructions.
WINDOW = 1000
PLACES = (0.1, 0.5, 0.99)
REPEATS = 3


def seconds(*arguments: object) -> float:
    return timed((*EMUTRACE, *arguments)).seconds


def record(path: Path, rounds: int, *options: str) -> float:
    script = path.with_suffix(".sql")
    script.write_text(ROUND * rounds)
    program = ("sqlite3", ":memory:", f".read {script}")
    return seconds("run", "--no-export", "-o", path, *options, *program)


def questions(path: Path, fraction: float) -> dict[str, tuple[object, ...]]:
    at = int(emutrace.open(path).overview.end * fraction)
    window = (path, "--from", at, "--to", at + WINDOW)
    return {
        "`stack --at`": ("stack", path, "--at", at),
        "a short `dump`": ("dump", *window),
        "a short `export`": ("export", *window, "-o", path.with_suffix(".pftrace")),
    }


def query_table(folder: Path) -> Iterator[str]:
    yield "| | target | ratio | seconds |\n|---|---:|---:|---|"
    short, long, full = (Path(folder, f"{name}.emutrace") for name in ("short", "long", "full"))
    record(short, 1)
    per_round = emutrace.open(short).overview.instructions
    record(long, LONG // per_round + 2)
    sizes = [emutrace.open(each).overview.instructions / 1e9 for each in (long, short)]
    for name in questions(short, 0):
        slow, quick = max(
            (_side_by_side(questions(long, at)[name], questions(short, at)[name]) for at in PLACES),
            key=lambda pair: pair[0] / pair[1],
        )
        title = f"{name}, {sizes[0]:.1f} G against {sizes[1]:.2f} G"
        yield f"| {title} | 2 | {slow / quick:.2f} | {slow:.2f}, {quick:.2f} |"
    recorded = record(full, WITH_ACCESSES // per_round + 1, "--mem")
    # It is set once, before main, so the search covers the whole recording.
    asked = seconds("who-wrote", full, "environ")
    title = "`who-wrote` over a whole recording, against its run"
    yield f"| {title} | 1 | {asked / recorded:.2f} | {asked:.1f}, {recorded:.1f} |"
    yield from replay_rows(folder, LONG // per_round // 2)


def replay_rows(folder: Path, rounds: int) -> Iterator[str]:
    """Each question is a process of its own, and the first finds no checkpoint."""
    path, script = folder / "replayable.emutrace", folder / "replayable.sql"
    script.write_text(ROUND * rounds)
    program = (shutil.which("sqlite3"), ":memory:", f".read {script}")
    seconds("record", "--no-export", "-o", path, *program)
    recording = emutrace.open(path)
    plain = timed((*find_qemu(by_name(recording.reader.head["arch"])).command, *program)).seconds
    first = seconds("who-wrote", path, "environ")
    title = "`who-wrote` over a whole replayable recording, against plain QEMU"
    yield f"| {title} | 4 | {first / plain:.2f} | {first:.1f}, {plain:.1f} |"
    at = ("--at", int(recording.overview.end * PLACES[-1]))
    for title, question in {
        "the same place at an earlier time": ("who-wrote", path, "environ", *at),
        "another variable, set as early": ("who-wrote", path, "program_invocation_name", *at),
        "`memory` at that time": ("memory", path, "environ", *at),
    }.items():
        took = seconds(*question)
        yield f"| then {title}, against that | 0.1 | {took / first:.2f} | {took:.2f}, {first:.1f} |"


def _side_by_side(first: tuple[object, ...], second: tuple[object, ...]) -> tuple[float, float]:
    pairs = [(seconds(*first), seconds(*second)) for _ in range(REPEATS)]
    return median(pair[0] for pair in pairs), median(pair[1] for pair in pairs)
