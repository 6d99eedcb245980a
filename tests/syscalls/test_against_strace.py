"""Decodes the registers that strace saw, and compares with what strace makes of them."""

import errno
import platform
import re
import subprocess
from pathlib import Path

from emutrace import arch, syscalls

LINE = re.compile(r"\[ *(\d+)\] (\w+)\((.*)\) += (\S+)(?: (E\w+))?")


def trace(program, *options):
    done = subprocess.run(["strace", "-n", *options, program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return LINE.findall(done.stderr[done.stderr.index("sched_yield") :])


def unordered(arguments):
    """The order of flags is a matter of taste."""
    return [sorted(argument.split("|")) for argument in arguments.split(", ")]


def test_lines_match(tmp_path):
    program = tmp_path / "calls"
    subprocess.run(["gcc", "-o", program, Path(__file__).with_name("calls.c")], check=True)
    host = arch.by_name(platform.machine())
    raw, cooked = trace(program, "-e", "raw=all"), trace(program)
    assert len(raw) > 30
    for (number, _, words, result, _), (_, name, arguments, shown, error) in zip(
        raw, cooked, strict=True
    ):
        registers = [int(word, 0) for word in words.split(", ")] + [0] * 6
        signed = -getattr(errno, error) if error else None if result == "?" else int(result, 0)
        line = syscalls.decode(host, int(number), registers[:6], signed, {}).text()
        _, our_name, our_arguments, our_result, our_error = LINE.findall(f"[0] {line}")[0]
        assert (our_name, our_result, our_error) == (name, shown, error)
        # strace leaves out a device number that means nothing.
        our_arguments = our_arguments.removesuffix(", 0x0")
        assert unordered(our_arguments) == unordered(arguments), line
