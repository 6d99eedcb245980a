"""Holds the line counts of an LCOV export against gcov's, for a program that repeats exactly.

scripts/against_gcov.py gcc -DNDEBUG /src/a.c /src/b.c -lm -- ARGUMENTS
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import emutrace

GCOV = {"gcc": ["gcov"], "clang": ["llvm-cov", "gcov"]}

Counts = dict[tuple[str, int], int]


def by_gcov(compiler: str, options: list[str], arguments: list[str]) -> Counts:
    """Without optimization, so that the counts are those of the source."""
    subprocess.run([compiler, "-w", "--coverage", *options, "-o", "program"], check=True)
    subprocess.run(["./program", *arguments], stdout=subprocess.DEVNULL, check=True)
    subprocess.run([*GCOV[compiler], *Path().glob("*.gcda")], capture_output=True, check=True)
    counts = {}
    for listing in Path().glob("*.gcov"):
        text = listing.read_text(errors="replace")
        source = os.path.normpath(text.partition("Source:")[2].partition("\n")[0])
        for count, line in re.findall(r"^ *(\d+|#+)\*?: *(\d+):", text, re.MULTILINE):
            counts[source, int(line)] = int(count) if count.isdecimal() else 0
    return counts


def by_emutrace(compiler: str, options: list[str], arguments: list[str]) -> Counts:
    subprocess.run([compiler, "-w", "-g", *options, "-o", "program"], check=True)
    command = [sys.executable, "-m", "emutrace", "run", "-q", "--no-export", "./program"]
    subprocess.run([*command, *arguments], stdout=subprocess.DEVNULL, check=True)
    emutrace.open("trace.emutrace").export("trace.info")
    return {
        (record.partition("\n")[0], int(line)): int(count)
        for record in Path("trace.info").read_text().split("SF:")[1:]
        for line, count in re.findall(r"^DA:(\d+),(\d+)", record, re.MULTILINE)
    }


def main() -> None:
    compiler, *words = sys.argv[1:]
    end = [*words, "--"].index("--")
    options, arguments = words[:end], words[end + 1 :]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        theirs = by_gcov(compiler, options, arguments)
        for level in ("-O0", "-O2"):
            ours = by_emutrace(compiler, [level, *options], arguments)
            pairs = [(ours[each], theirs[each]) for each in ours.keys() & theirs.keys()]
            ran = [each for each in pairs if any(each)]
            equal, covered = sum(a == b for a, b in ran), sum(map(all, ran))
            print(
                f"{compiler} {level}: of {len(ran):,} lines, {equal / len(ran):.1%} have gcov's "
                f"count, and {covered / len(ran):.1%} ran for both"
            )


if __name__ == "__main__":
    main()
