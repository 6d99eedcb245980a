"""The few things about naming code that depend on its instruction set."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from emutrace.arch.base import signed


class Machine(NamedTuple):
    mode_bits: int = 0  # Bits of a function's address that select its instruction set.
    stub_code: re.Pattern[bytes] | None = None  # How a stub that lost its name begins.
    # The addresses that some code at an address loads into registers; a few may be false.
    addresses_taken: Callable[[bytes, int], Iterator[int]] | None = None


def _x86_64_addresses(code: bytes, address: int) -> Iterator[int]:
    lea_from_rip = rb"[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](....)"
    for lea in re.finditer(lea_from_rip, code, re.DOTALL):
        yield address + lea.end() + int.from_bytes(lea[1], "little", signed=True)


def _aarch64_addresses(code: bytes, address: int) -> Iterator[int]:
    pages = {}
    for index, (word,) in enumerate(struct.iter_unpack("<I", code[: len(code) & ~3])):
        if word & 0x9F000000 == 0x90000000:  # adrp
            distance = signed(word >> 3 & 0x1FFFFC | word >> 29 & 3, 21)
            pages[word & 31] = ((address + 4 * index >> 12) + distance) << 12
        elif word & 0xFFC00000 == 0x91000000 and word >> 5 & 31 in pages:  # add xN, xM, #n
            yield pages[word >> 5 & 31] + (word >> 10 & 0xFFF)


def _riscv_addresses(code: bytes, address: int) -> Iterator[int]:
    for at in range(0, len(code) - 7, 2):
        high, low = struct.unpack_from("<II", code, at)
        if high & 0x7F == 0x17 and low & 0xF807F == 0x13 | (high >> 7 & 31) << 15:  # auipc, addi
            yield address + at + signed(high & 0xFFFFF000, 32) + signed(low >> 20, 12)


def _s390x_addresses(code: bytes, address: int) -> Iterator[int]:
    for at in range(0, len(code) - 5, 2):
        if code[at] == 0xC0 and not code[at + 1] & 0xF:  # larl
            yield address + at + 2 * int.from_bytes(code[at + 2 : at + 6], "big", signed=True)


MACHINES = {
    "EM_386": Machine(stub_code=re.compile(rb"\x8b[\x04\x0c\x14\x1c\x2c\x34\x3c]\x24\xc3")),
    "EM_AARCH64": Machine(addresses_taken=_aarch64_addresses),
    "EM_ARM": Machine(mode_bits=1),
    "EM_RISCV": Machine(addresses_taken=_riscv_addresses),
    "EM_S390": Machine(addresses_taken=_s390x_addresses),
    "EM_X86_64": Machine(addresses_taken=_x86_64_addresses),
}


def machine(name: str) -> Machine:
    return MACHINES.get(name, Machine())
