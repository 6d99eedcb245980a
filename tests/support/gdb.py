"""Types commands into real gdb, on a recording."""

import re

from tests.support import cli


def session(recording, *steps, options=()):
    """Give what each step printed."""
    words = [word for step in steps for word in ("-ex", r"echo \f", "-ex", step)]
    merged = {"capture_output": False, "stdout": -1, "stderr": -2}
    done = cli("debug", recording, *options, "--", "-nx", "-batch", *words, **merged)
    assert done.returncode == 0, done.stdout
    return done.stdout.split("\f")[1:]


def check(recording, *pairs, options=()):
    answers = session(recording, *(step for step, _ in pairs), options=options)
    for (step, expected), answer in zip(pairs, answers, strict=True):
        assert re.search(expected, answer, re.DOTALL), (step, answer)
