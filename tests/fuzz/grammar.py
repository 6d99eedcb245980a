"""Reads any bytes as well-formed events over a small made-up program.

Addresses and stack pointers come from short lists, so that returns, faults and switches often hit
something that the engine knows.
"""

import random
import struct

import numpy as np

from emutrace.base.c import EXIT_SPLIT, STAND_INS, BlockFlag, RecordKind
from emutrace.format.code import PACK_BLOCK, STUB_REGION, Code, FunctionRecord, Module, Placement
from emutrace.format.wire import header

BLOCKS, BLOCK_BYTES, FUNCTIONS, START = 48, 12, 6, 0x1000
PLACES = [START + 4 * n for n in range(256)]
STACKS = [
    base - 16 * n & 2**64 - 1
    for base in (0x7000_0000, 0x7000_0800, 0x7000_1000, 0x10_0000, 1 << 40, 1 << 62, 256, 0)
    for n in range(32)
]
SMALL = [n % 4 for n in range(252)] + [1 << 24, 2**31, 2**32 - 2, 2**32 - 1]
NUMBERS = [*range(240), 435, 511, 512, 2**31, 2**32 - 1, *range(240, 251)]
RESULTS = [-513, 0, -512, -2, 1, 2**63 - 1, -(2**63), 4096] * 32
SLOTS = [0, 4, 8, 0] * 64
HOST_TIMES = [0, 2**64 - 1, *range(1000, 255_000, 1000)]
# By kind: the payload's layout, and for each field the values from which a byte picks.
RECORDS = {
    RecordKind.ACCESS: ("QQ", STACKS, STACKS),
    RecordKind.STAMP: ("QQ", SMALL, HOST_TIMES),
    RecordKind.TASK: ("IIII", SMALL, SMALL, SMALL, SLOTS),
    RecordKind.STACK: ("QIQ", STACKS, NUMBERS, SMALL),
    RecordKind.STACK_PRINT: ("QQIQ56x", STACKS, STACKS, SLOTS, NUMBERS),
    RecordKind.LEFT: ("QQ", PLACES, STACKS),
    RecordKind.PAUSE: ("QQ", PLACES, STACKS),
    RecordKind.SYSCALL: ("IQQQ24x", NUMBERS, SMALL, STACKS, NUMBERS),
    RecordKind.DATA: ("IQ", NUMBERS, STACKS),
    RecordKind.RESULT: ("q", RESULTS),
    RecordKind.FORK: ("I", SMALL),
    RecordKind.GAP: ("",),
    RecordKind.MEMORY: ("QQ", STACKS, STACKS),
    RecordKind.TRAP: ("QQ", PLACES, STACKS),
    RecordKind.RESUME: ("QQqI", PLACES, STACKS, RESULTS, NUMBERS),
    RecordKind.SWITCH: ("I", NUMBERS),
    RecordKind.WAKE: ("II", SMALL, SMALL),
    RecordKind.PROBE: ("QQQQ", NUMBERS, STACKS, SMALL, SMALL),
    RecordKind.STREAM: ("I", SMALL),
    RecordKind.END: ("Q", HOST_TIMES),
}
# Tracing is mostly stack pointers, so those get more than their share.
KINDS = [*RECORDS, RecordKind.STACK, RecordKind.STACK, RecordKind.STACK, RecordKind.STACK_PRINT]


def made_up_code():
    dice, code = random.Random(1), Code(placements=[Placement(0, 0)])
    code.modules.append(Module("toy", None, None, "aarch64"))
    code.functions += (FunctionRecord(0, n, f"f{n}") for n in range(STAND_INS + FUNCTIONS))
    for number in range(BLOCKS):
        place, is_entry = divmod(number, BLOCKS // FUNCTIONS)[0], not number % (BLOCKS // FUNCTIONS)
        function = region = STAND_INS + place
        flags = is_entry * BlockFlag.ENTRY | (place > 1) * BlockFlag.NAMED
        flags |= (place == 0) * BlockFlag.UNBOUNDED | (place == 5) * BlockFlag.KERNEL
        flags |= (is_entry and place == 4) * BlockFlag.JOINS
        how, tail = number % 4, int(number % 11 == 10)
        if number % 23 == 22:
            how, flags, region, tail = 3, BlockFlag.STUB, STUB_REGION, 0
        code.block_rows += PACK_BLOCK(
            *(START + BLOCK_BYTES * number, region, dice.choice((0, 0, 16, -16)), 3, BLOCK_BYTES),
            *(how | EXIT_SPLIT * tail, flags, tail, function, STAND_INS + 1, len(code.pool), 0),
        )
        code.pool += bytes([4, 4, 4]) + dice.randbytes(BLOCK_BYTES)
    return code


def events_from(data):
    """Give each event as bytes."""
    at, events = 0, []
    while at < len(data):
        if data[at] < 128:
            events.append(struct.pack("<I", data[at] % BLOCKS))
            at += 1
            continue
        kind = KINDS[data[at] % len(KINDS)]
        layout, *choices = RECORDS[kind]
        detail, *picks = data[at + 1 : at + 2 + len(choices)].ljust(1 + len(choices), b"\0")
        payload = struct.pack(f"<{layout}", *map(list.__getitem__, choices, picks))
        detail &= 3 if kind == RecordKind.STACK_PRINT else 0xFF
        events.append(struct.pack("<I", header(kind, detail, len(payload) // 4)) + payload)
        at += 2 + len(choices)
    return events


def words_of(events):
    return np.frombuffer(b"".join(events), np.uint32).copy()


def sample(seed, in_system, size=300):
    """Bytes that start a thread, and go on at random."""
    task = next(byte for byte in range(128, 256) if KINDS[byte % len(KINDS)] == RecordKind.TASK)
    dice = random.Random(seed)
    rest = (dice.randrange(128) + 128 * (dice.random() < 0.3) for _ in range(size))
    return bytes([task, 3 if in_system else 1, 1, 1, 1, 0, *rest])
