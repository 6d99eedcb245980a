"""Finds where functions start in code that has neither symbols nor unwind records.

Only those that are called directly, or that a jump plainly leads to, can be found. So a piece may
hold several functions, but a jump from one piece to another is a tail call."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
Choice = NDArray[np.bool_]


class _Decoded(NamedTuple):
    """A row for each instruction."""

    offsets: Numbers
    distances: Numbers  # Of a direct call or jump.
    calls: Choice
    jumps: Choice  # Those without a condition.
    frees_frame: Choice


def _signed(values: Numbers, bits: int) -> Numbers:
    sign = 1 << bits - 1
    return (values & sign - 1) - (values & sign)


def _units(code: bytes, size: int) -> Numbers:
    return np.frombuffer(code, f"<u{size}", len(code) // size).astype(np.int64)


def _mixed(halves: Numbers, looks_long: Choice) -> tuple[Numbers, Numbers, Numbers]:
    """Give the offsets and both halves of instructions of two or four bytes. Any half that does
    not look like the start of a long one ends an instruction."""
    index = np.arange(len(halves))
    run_start = np.maximum.accumulate(np.where(np.roll(looks_long, 1) & (index > 0), 0, index))
    starts = index[(index - run_start) % 2 == 0]
    return 2 * starts, halves[starts], np.roll(halves, -1)[starts]


def _aarch64(code: bytes) -> _Decoded:
    word = _units(code, 4)
    frees = (word & 0xFFE003E0 == 0xA8C003E0) | (word & 0xFF8003FF == 0x910003FF)  # ldp, add sp
    distances = 4 * _signed(word, 26)
    return _Decoded(4 * np.arange(len(word)), distances, word >> 26 == 37, word >> 26 == 5, frees)


def _a32(word: Numbers) -> _Decoded:
    frees = word & 0xFFFFC000 == 0xE8BD4000  # pop {..., lr}
    distances = 8 + 4 * _signed(word, 24)
    calls, jumps = word >> 24 == 0xEB, word >> 24 == 0xEA
    return _Decoded(4 * np.arange(len(word)), distances, calls, jumps, frees)


def _arm(code: bytes) -> _Decoded:
    if np.mean((word := _units(code, 4)) >> 28 == 14) > 0.5:  # Most of A32 has no condition.
        return _a32(word)
    halves = _units(code, 2)
    offsets, first, second = _mixed(halves, halves >= 0xE800)
    # No function is so far that the second half's two bits of the distance matter.
    far = _signed(first << 12 & 0x7FF000 | second << 1 & 0xFFE, 23)
    is_far, is_near = first >> 11 == 0x1E, first >> 11 == 0x1C
    return _Decoded(
        offsets,
        4 + np.where(is_near, _signed(first << 1, 12), far),
        is_far & (second >> 11 == 0x1F),
        is_far & (second >> 11 == 0x17) | is_near,
        (first == 0xE8BD) & (second >> 14 == 1),
    )


def _riscv(code: bytes) -> _Decoded:
    halves = _units(code, 2)
    offsets, low, high = _mixed(halves, halves & 3 == 3)
    word = low | high << 16
    jal = word >> 11 & 0x100000 | word & 0xFF000 | word >> 9 & 0x800 | word >> 20 & 0x7FE
    c_j = low >> 1 & 0xB40 | low << 2 & 0x400 | low << 1 & 0x80 | low << 3 & 0x20
    c_j |= low >> 7 & 0x10 | low >> 2 & 0xE
    pair = _signed(word & 0xFFFFF000, 32) + _signed(np.roll(word, -1) >> 20, 12)  # auipc, jalr
    is_c_j, after = low & 0xE003 == 0xA001, np.roll(word, -1) & 0xFFFFF
    far_call = (low & 0xFFF == 0x097) & (after == 0x080E7)
    far_jump = (low & 0xFFF == 0x317) & (after == 0x30067)
    return _Decoded(
        offsets,
        np.select([is_c_j, far_call | far_jump], [_signed(c_j, 12), pair], _signed(jal, 21)),
        (low & 0xFFF == 0x0EF) | far_call,
        (low & 0xFFF == 0x06F) | is_c_j | far_jump,
        (low & 0xFF83 == 0x6101) | (low & 0xFF83 == 0x0101) | (word & 0x800FFFFF == 0x10113),
    )


# Compilers for the other machines write unwind records unless they are told not to.
DECODERS: dict[int, Callable[[bytes], _Decoded]] = {
    183: _aarch64,
    40: _arm,
    243: _riscv,
}


def piece_starts(machine: int, code: bytes) -> list[int]:
    """Give offsets, in order. The first is 0."""
    if machine not in DECODERS or len(code) < 4:
        return [0]
    offsets, distances, calls, jumps, frees_frame = DECODERS[machine](code)
    targets = offsets + distances
    is_inside = np.isin(targets, offsets)
    starts = np.union1d([0], targets[is_inside & (calls | jumps & np.roll(frees_frame, 1))])
    crosses = np.searchsorted(starts, offsets, "right") != np.searchsorted(starts, targets, "right")
    return [int(each) for each in np.union1d(starts, targets[is_inside & jumps & crosses])]
