"""The wire format, as Python sees it. plugins/wire.h and plugins/arena.h define it."""

import ctypes
import struct
from collections.abc import Iterator
from enum import IntEnum


class Kind(IntEnum):
    ACCESS = 0
    STAMP = 1
    TASK = 2
    STACK = 3
    LEFT = 4
    PAUSE = 5
    SYSCALL = 6
    DATA = 7
    RESULT = 8
    FORK = 9
    GAP = 10
    STREAM = 11
    END = 12
    SCOPE = 13
    MAP = 14
    BLOCK = 15
    NAME = 16
    EXEC = 17
    DEATH = 18


class Role(IntEnum):
    """What a syscall means to the plugin."""

    NONE = 0
    MMAP = 1
    MMAP_PAGES = 2
    MMAP_INDIRECT = 3
    EXECVE = 4
    EXECVEAT = 5
    EXIT = 6
    EXIT_GROUP = 7
    PRCTL = 8


WORD = struct.Struct("<I")
# Each note starts with a sequence number, which the drain has already used, and a scope.
SCOPE_NOTE = struct.Struct("<8xIII")
MAP_NOTE = struct.Struct("<8xIQQQ")
BLOCK_NOTE = struct.Struct("<8xIQI")
NAME_NOTE = struct.Struct("<8xII16s")
DEATH_NOTE = struct.Struct("<8xI")
EXEC_NOTE = struct.Struct("<8xIi")
MAILBOX_COUNTS, MAILBOX_COUNTS_AT, MAILBOX_TEXT_AT = struct.Struct("<III"), 12, 24
MAILBOX_RUN, MAILBOX_DECLINED = 1, 2
GUEST_SYSCALLS = 512


def records(words: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Give the kind, detail and payload of each record in a row that holds no block ids."""
    at = 0
    while at + 4 <= len(words):
        (header,) = WORD.unpack_from(words, at)
        start, at = at + 4, at + 4 + 4 * (header & 0x1FFF)
        yield header >> 26 & 0x1F, header >> 13 & 0x1FFF, words[start:at]


class Pattern(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint32) for name in ("mask", "value", "verdict")]


class Capture(ctypes.Structure):
    _fields_ = [
        ("limit", ctypes.c_uint16),
        *((name, ctypes.c_uint8) for name in ("argument", "size", "length_argument", "on_return")),
    ]


class SyscallRule(ctypes.Structure):
    _fields_ = (("role", ctypes.c_uint32), ("captures", Capture * 4))


class Guest(ctypes.Structure):
    _fields_ = (
        ("word_size", ctypes.c_uint32),
        ("big_endian", ctypes.c_uint32),
        ("return_slot", ctypes.c_uint32),
        ("signal_register", ctypes.c_int32),
        ("owner_register", ctypes.c_int32),
        ("long_prefix", ctypes.c_uint32),
        ("stack_writes", Pattern * 32 * 2),
        ("syscalls", SyscallRule * GUEST_SYSCALLS),
    )
