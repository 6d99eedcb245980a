"""What many tests share. Guest programs are in tests/programs, each showing one thing."""

import os
import subprocess
import sys
from pathlib import Path

from emutrace.base.c import SliceFlag
from emutrace.engine.observers.slices import Slices
from emutrace.engine.playback import Playback
from emutrace.format.reader import RecordingReader

CHECKOUT = Path(__file__).parents[2]
PROGRAMS = CHECKOUT / "tests/programs"
MAIN_ARCHES = ("x86_64", "aarch64", "riscv64")
MORE_ARCHES = ("arm", "i386", "s390x")
EMUTRACE = [sys.executable, "-m", "emutrace"]


def cli(*arguments, **options):
    """Run the command line as a user would."""
    options = {"capture_output": True, "text": True, "timeout": 300, **options}
    return subprocess.run([*EMUTRACE, *map(os.fspath, arguments)], **options)


def calls(recording):
    """How often each function was called, by name."""
    counts = {}
    for function in recording.profile():
        counts[function.name] = counts.get(function.name, 0) + function.calls
    return counts


def totals(recording):
    return Playback(RecordingReader(recording.path)).run().totals()


def slice_tree(slices, name_of, keep=lambda name: True):
    """Draw the engine's slices as indented text, one list of lines per context.

    Frames that `keep` refuses are left out, and their callees move up. A guess ends in `?`.
    """
    finished = {}
    for row in slices:
        stack, inner = finished.setdefault(int(row["context"]), []), []
        while stack and stack[-1][0] > row["depth"]:
            inner[:0] = stack.pop()[1]
        name = name_of(row)
        if keep(name):
            mark = "?" if row["flags"] & SliceFlag.GUESSED else ""
            inner = [name + mark, *(f"  {line}" for line in inner)]
        stack.append((row["depth"], inner))
    return [[line for _, lines in stack for line in lines] for _, stack in sorted(finished.items())]


def call_trees(recording, names):
    """Give the calls among the named functions as indented text, one string per thread or fibre."""
    reader = RecordingReader(recording.path)
    playback = Playback(reader)
    observer = Slices(playback.engine, with_syscalls=False)
    playback.run()
    slices = observer.take_rows()
    trees = slice_tree(
        slices, lambda row: reader.code.function_name(row["name"]), names.__contains__
    )
    return ["\n".join(lines) for lines in trees if lines]
