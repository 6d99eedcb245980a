"""A recording that was damaged on its way: each answer is the true one, an error, or said to be
partial. An input is a list of changes to the file."""

import struct
from functools import cache
from pathlib import Path

from tests.fuzz.recordings import made_up_recording
from tests.fuzz.sealing import invoke

WATCHED, LONGEST = ("emutrace.format",), 25
CHANGE = struct.Struct("<HBBB")  # Where, how, how many bytes, and a value.
COMMANDS = ("info --json", "report --json", "stack", "syscalls", "dump -n 0", "info --console")


def seeds(folder):
    return (bytes([how]) + CHANGE.pack(200 * how, how, 1, 1) for how in range(30))


def check(data):
    command, (whole, answers) = COMMANDS[sum(data[:1]) % len(COMMANDS)], _intact()
    content, changes = bytearray(whole), data[1:]
    for at, how, size, value in CHANGE.iter_unpack(changes[: len(changes) // 5 * 5]):
        at %= len(whole)
        old = content[at : at + size]
        choices = (bytes(each ^ value for each in old), bytes(len(old)), b"", 2 * old)
        content[at : at + size] = choices[how % 4]
        if how > 250:
            del content[at:]
    Path("input").write_bytes(content)
    answer = status, _, errors = invoke(*command.split(), "input")
    assert answer == answers[command] or status == 2 or "is cut off" in errors, command


@cache
def _intact():
    Path("input").write_bytes(whole := made_up_recording(Path(), 3, True))
    return whole, {command: invoke(*command.split(), "input") for command in COMMANDS}
