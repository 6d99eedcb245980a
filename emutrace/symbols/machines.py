"""The few things about naming code that depend on its instruction set."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from emutrace.arch.base import signed


class SymbolQuirks(NamedTuple):
    mode_bits: int = 0  # Bits of a function's address that select its instruction set.
    # Patterns for stubs that lost their names, and for linkage tables that lost their sections.
    # Each starts with fixed bytes, which makes it quick to find, so many bytes into the stub.
    stubs: tuple[tuple[int, bytes], ...] = ()
    linkage: tuple[tuple[int, bytes], ...] = ()
    has_records_in_stubs: bool = False  # An unwind record may begin within one of those patterns.
    # The addresses that some code at an address loads into registers; a few may be false.
    addresses_taken: Callable[[bytes, int], Iterator[int]] | None = None
    # Likewise the targets of its conditional branches that can reach a cold part.
    far_branches: Callable[[bytes, int], Iterator[int]] | None = None


def _x86_branches(code: bytes, address: int) -> Iterator[int]:
    for branch in re.finditer(rb"\x0f[\x80-\x8f](?=(....))", code, re.DOTALL):
        yield address + branch.end(1) + int.from_bytes(branch[1], "little", signed=True)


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


# A call past `pause; lfence; jmp`, to code that replaces the return address.
_RETPOLINE = 2, rb"\0\0\0\xf3\x90\x0f\xae\xe8(\xeb\xf9|\xe9\xf6\xff\xff\xff).{1,20}?\x24.?\xc3"
_PC_THUNK = 2, rb"\x24\xc3(?<=\x8b[\x04\x0c\x14\x1c\x2c\x34\x3c]..)"
_AARCH64_VENEERS = (
    (8, rb"\x00\x02\x1f\xd6(?<=[\x90\xb0\xd0\xf0]\x10..\x91....)"),  # adrp, add, br x16
    (0, rb"\x90\0\0\x58\x11\0\0\x10\x10\x02\x11\x8b\x00\x02\x1f\xd6"),  # ldr, adr, add, br x16
    (0, rb"\x50\0\0\x58\x00\x02\x1f\xd6"),  # ldr, br x16
)
_ARM_VENEERS = (
    (0, rb"\x04\xf0\x1f\xe5"),  # ldr pc, [pc, #-4]
    (0, rb"\x5f\xf8\x00\xf0"),  # The same in Thumb.
    (0, rb"\x78\x47(\xc0\x46|\xfd\xe7)(...\xea)?"),  # bx pc, and perhaps a branch
    (1, rb"\xc0\x9f\xe5(\x0c\xf0\x8f\xe0|(\x0c\xc0\x8f\xe0)?\x1c\xff\x2f\xe1)"),  # Through ip.
)
# libgcc's end in `jr t0`, and those that restore follow them.
_RISCV_SAVES = 0, rb"\x59\x71\x01\x43\x6e\xe4.{20,120}\x82\x82\xa2\x6d.{20,60}?\x82\x80"

MACHINES = {
    3: SymbolQuirks(
        stubs=(_RETPOLINE, _PC_THUNK),
        linkage=((0, rb"\xff[\x35\xb3]....\xff[\x25\xa3]...."),),
        far_branches=_x86_branches,
    ),
    183: SymbolQuirks(
        stubs=_AARCH64_VENEERS,
        linkage=((12, rb"\x20\x02\x1f\xd6(?<=\xf9\x10..\x91....)"),),
        addresses_taken=_aarch64_addresses,
    ),
    40: SymbolQuirks(1, _ARM_VENEERS, linkage=((2, rb"\x8f\xe2..\x8c\xe2..\xbc\xe5"),)),
    243: SymbolQuirks(
        stubs=(_RISCV_SAVES,),
        has_records_in_stubs=True,
        linkage=((4, rb"\x03\x3e..\x67\x03\x0e\x00"),),
        addresses_taken=_riscv_addresses,
    ),
    22: SymbolQuirks(
        linkage=((6, rb"\xe3\x10\x10\x00\x00\x04\x07\xf1(\x0d\x10.{12})?"),),
        addresses_taken=_s390x_addresses,
    ),
    62: SymbolQuirks(
        stubs=(_RETPOLINE,),
        linkage=((0, rb"\xff\x35....\xf2?\xff\x25...."), (0, rb"\xff\x25....(\x66\x90|\x68.{9})")),
        addresses_taken=_x86_64_addresses,
        far_branches=_x86_branches,
    ),
}


def machine(name: int) -> SymbolQuirks:
    return MACHINES.get(name, SymbolQuirks())
