"""`diff` of a true recording and a changed one of the same program, so that the runs part late.

An input is a byte that chooses the order and the options, and then the changed recording.
"""

from functools import cache
from pathlib import Path

import emutrace
from tests.fuzz.recordings import small_program
from tests.fuzz.targets import recording

WATCHED, LONGEST = ("emutrace.compare",), recording.LONGEST
COMMANDS = ("diff {} true", "diff true {} --json", "diff true {} --html page")


def live_seeds(folder):
    return (b"\0" + _recorded(folder, level) for level in ("-O0", "-O1", "-O2"))


def check(data):
    Path("true").write_bytes(_recorded(Path.cwd(), "-O1"))
    Path("input").write_bytes(data[1:])
    recording.check_command(COMMANDS[sum(data[:1]) % len(COMMANDS)], "input")


def mutate(data, dice):
    return dice.randbytes(1) + recording.mutate(data[1:], dice)


@cache
def _recorded(folder, level):
    given = {"output": folder / "run", "export": False, "environment": {}}
    return emutrace.run(small_program(folder, level), **given).path.read_bytes()
