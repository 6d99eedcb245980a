"""The few things about naming code that depend on its instruction set."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    mode_bits: int = 0  # Bits of a function's address that select its instruction set.
    stub_code: re.Pattern[bytes] | None = None  # How a stub that lost its name begins.


MACHINES = {
    "EM_386": Machine(stub_code=re.compile(rb"\x8b[\x04\x0c\x14\x1c\x2c\x34\x3c]\x24\xc3")),
    "EM_ARM": Machine(mode_bits=1),
}


def machine(name: str) -> Machine:
    return MACHINES.get(name, Machine())
