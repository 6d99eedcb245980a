"""The guests that have syscall tables, and a stand-in for the plugin."""

import dataclasses

from emutrace import arch, syscalls
from emutrace.base import c

U64 = (1 << 64) - 1

X86_64, AARCH64, RISCV64 = map(arch.by_name, ("x86_64", "aarch64", "riscv64"))
ARM, I386, S390X = map(arch.by_name, ("arm", "i386", "s390x"))
GUESTS = arch.ALL


def number_of(guest, name):
    return next(number for number, each in syscalls.names(guest).items() if each == name)


@dataclasses.dataclass
class Changed:
    """Memory that held one thing at entry and another on return."""

    before: bytes
    after: bytes


def call(guest, name, *arguments, result=0):
    """Decode a call. An argument given as bytes stands for a pointer to what the plugin finds."""
    number = number_of(guest, name)
    padded = [*arguments, *[0] * (6 - len(arguments))]
    memory = {}
    for capture in syscalls.captures(guest).get(number, ()):
        found = padded[capture.argument]
        if isinstance(found, int) or (capture.on_return and (result is None or result < 0)):
            continue
        if isinstance(found, Changed):
            found = found.after if capture.on_return else found.before
        if isinstance(found, dict):
            found = found[capture.size]
        if capture.size == c.CaptureSize.FIXED:
            found = found.ljust(capture.limit, b"\xaa")
        memory[capture.argument, capture.size, capture.on_return] = found[: capture.limit]
    registers = [each & U64 if isinstance(each, int) else 0x1000 for each in padded]
    return syscalls.decode(guest, number, registers, result, memory)
