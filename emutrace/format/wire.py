"""The wire format, as Python sees it. plugins/wire.h and plugins/arena.h define it."""

import ctypes
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple


class RecordKind(IntEnum):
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
    MEMORY = 11
    TRAP = 12
    RESUME = 13
    SWITCH = 14
    WAKE = 15
    PROBE = 16
    STREAM = 17
    END = 18
    PROCESS_IMAGE = 19
    MAP = 20
    BLOCK = 21
    NAME = 22
    EXEC = 23
    DEATH = 24
    ALIAS = 25
    PAGE = 26
    QUESTION = 27
    MESSAGE = 28
    WRAP = 29
    PHRASE = 30
    POST = 33
    AWAIT = 34
    STACK_PRINT = 40
    FILE = 129
    JIT = 130
    SHORTFALL = 140


class Shortfall(IntEnum):
    """Where QEMU fell short of Linux."""

    MISSING = 0
    REFUSED = 1
    SIGNAL = 2
    INSTRUCTION = 3
    STACK = 4
    CRASH = 5
    ADDRESS = 6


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
    FORK = 9
    CLONE = 10
    CLONE3 = 11
    SIGRETURN = 12
    STAT = 13
    WRITE = 14
    READ = 15


class FileRole(IntEnum):
    """What a syscall may do to code, or to a file that names code."""

    OPEN = 1
    OPENAT = 2
    OPENAT2 = 3
    CREAT = 4
    TRUNCATE = 5
    FTRUNCATE = 6
    RENAME = 7
    MPROTECT = 8
    MUNMAP = 9
    MREMAP = 10


class FileStep(IntEnum):
    PIECE = 0
    SENT = 1
    VDSO = 2
    OFFERED = 3
    CHANGES = 4


class JitStep(IntEnum):
    BLOCK = 0
    MAP = 1
    STALE_MAP = 2
    DUMP = 3


class Reply(IntEnum):
    DONE = 1
    SEND = 2


class FileNote(NamedTuple):
    slot: int
    tid: int
    descriptor: int
    key: int
    inode: int
    size: int


class Origin(IntEnum):
    """How a process image of a whole machine came to be."""

    FOUND = 0  # It was there before tracing began.
    FORKED = 1
    EXECED = 2
    OF_KERNEL = 3


class HookRole(IntEnum):
    SWITCH = 0
    WAKE = 1
    NEW = 2
    EXIT = 3
    DEAD = 4
    PANIC = 5
    PROBE = 6
    READ = 7
    TRUNCATE = 8
    PIPE = 9
    SIGNAL = 10
    DUMP = 11


class KernelState(IntEnum):
    NONE = 0
    AWAITED = 1
    FOUND = 2


# What acting on a note raises if a guest has overwritten it.
NONSENSE = (LookupError, ValueError, struct.error)

WORD = struct.Struct("<I")
# Each note starts with a sequence number, which the drain has already used, and a process image.
PROCESS_IMAGE_NOTE = struct.Struct("<8xIII")
MAP_NOTE = struct.Struct("<8xIQQQQ")
FILE_NOTE = struct.Struct("<12xIIiQQQ")
JIT_NOTE = struct.Struct("<8xIQQQ")
BLOCK_NOTE = struct.Struct("<8xIQI")
NAME_NOTE = struct.Struct("<8xII16s")
BARE_NOTE = struct.Struct("<8xI")
ALIAS_NOTE = struct.Struct("<8xIQI")
PAGE_NOTE = struct.Struct("<8xIQ")
MAP_MOVED, FILE_PIECE_BYTES, PAGE_MARGIN = 1, 8192, 256
GUEST_SYSCALLS = 512
KERNEL_HOOKS = 96
ANSWER_BYTES = 1 << 16
SWITCH_ENDS = WAKE_IS_NEW = 1
BLOCK_IS_NARROW = PROCESS_IMAGE_IS_NARROW = 16


ESCAPE, FIRST_LATER_KIND = 31, 32
GAP_ASKS_START, GAP_ASKS_STOP, GAP_RESTORES, DATA_OF_STATE = 2, 4, 8, 0x1FFF
DATA_WITHHELD = 0xFFFFFFFF  # As a byte count.
STATE_PIECE = 16384  # The bytes in one record.


def header(kind: RecordKind, detail: int, words: int = 0) -> int:
    kind_bits = kind << 26 if kind < ESCAPE else ESCAPE << 26 | kind - FIRST_LATER_KIND << 19
    return 1 << 31 | kind_bits | detail << 13 | words


ASKS_START, ASKS_STOP = (
    header(RecordKind.GAP, GAP_ASKS_START),
    header(RecordKind.GAP, GAP_ASKS_STOP),
)


def splice(state: bytes) -> bytes:
    """Give the records that make the engine go on from a saved state."""
    out = bytearray()
    for at in range(0, len(state), STATE_PIECE):
        piece = state[at : at + STATE_PIECE]
        padded = piece + bytes(-len(piece) % WORD.size)
        out += WORD.pack(header(RecordKind.DATA, DATA_OF_STATE, 1 + len(padded) // WORD.size))
        out += WORD.pack(len(piece)) + padded
    return bytes(out + WORD.pack(header(RecordKind.GAP, GAP_RESTORES)))


def records(words: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Give the kind, detail and payload of each record in a row that holds no block ids."""
    at = 0
    while at + 4 <= len(words):
        (header,) = WORD.unpack_from(words, at)
        start, at = at + 4, at + 4 + 4 * (header & 0x1FFF)
        kind, detail = header >> 26 & 0x1F, header >> 13 & 0x1FFF
        if kind == ESCAPE:
            kind, detail = FIRST_LATER_KIND + (detail >> 6), detail & 0x3F
        yield kind, detail, words[start:at]


class Pattern(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint32) for name in ("mask", "value", "verdict")]


class Capture(ctypes.Structure):
    _fields_ = [
        ("limit", ctypes.c_uint16),
        *((name, ctypes.c_uint8) for name in ("argument", "size", "length_argument", "on_return")),
    ]


class SyscallRule(ctypes.Structure):
    _fields_ = (
        ("role", ctypes.c_uint32),
        ("waits", ctypes.c_uint16),
        ("target", ctypes.c_uint16),
        ("file_role", ctypes.c_uint32),
        ("captures", Capture * 4),
    )


class Operand(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint8) for name in ("source", "load", "offset", "added")]


class Condition(ctypes.Structure):
    _fields_ = (("operand", Operand), ("mask", ctypes.c_uint32), ("value", ctypes.c_uint32))


class MemoryEffect(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint8) for name in ("kind", "after_failure")),
        *((name, ctypes.c_uint16) for name in ("size", "step")),
        *((name, Operand) for name in ("pointer", "count")),
        ("conditions", Condition * 2),
    )


class MemoryRules(ctypes.Structure):
    _fields_ = (
        ("low", ctypes.c_uint64),
        ("span", ctypes.c_uint64),
        ("zeroing", Pattern),
        ("zeroed_bytes", ctypes.c_uint32),
        ("has_storage_operands", ctypes.c_uint32),
        ("red_zone", ctypes.c_uint32),
        ("firsts", ctypes.c_uint16 * (GUEST_SYSCALLS + 1)),
        ("effects", MemoryEffect * 384),
    )


class Secret(ctypes.Structure):
    _fields_ = (
        ("hash", ctypes.c_uint64),
        ("size", ctypes.c_uint32),
        ("kept", ctypes.c_uint32),
        ("start", ctypes.c_char * 16),
    )


class Secrets(ctypes.Structure):
    _fields_ = (("values", Secret * 256), ("own_folders", ctypes.c_uint64 * 2 * 8))


class SyscallAbi(ctypes.Structure):
    _fields_ = (
        ("instructions", Pattern * 4),
        ("number_register", ctypes.c_int32),
        ("result_register", ctypes.c_int32),
        ("argument_registers", ctypes.c_int32 * 6),
        ("stack_register", ctypes.c_uint32),
        ("ptrace_words", ctypes.c_uint32),
        ("ptrace_stack_word", ctypes.c_uint32),
        ("harmless", ctypes.c_uint32),
        ("unreported", ctypes.c_uint32 * 4),
        ("numbers", ctypes.c_char * 12288),
    )


class Switches(ctypes.Structure):
    _fields_ = (
        ("exits", Pattern * 8),
        ("shifts", ctypes.c_uint64 * 2 * 8),
        ("scratch", ctypes.c_uint32),
        ("owner_offset", ctypes.c_int32),
    )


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
        ("memory", MemoryRules),
        ("secrets", Secrets),
        ("abi", SyscallAbi),
        ("traits", ctypes.c_uint32),
        ("switches", Switches),
        ("asan_base", ctypes.c_uint64),
        ("tsan_base", ctypes.c_uint64),
    )


def _words(*names: str) -> list[tuple[str, type[ctypes.c_uint32]]]:
    return [(name, ctypes.c_uint32) for name in names]


class SavedRegisters(ctypes.Structure):
    _fields_ = _words("pc", "sp", "result")


class Narrow(ctypes.Structure):
    _fields_ = (
        *_words("guest", "stack_register", "pc_register"),
        ("frames", SavedRegisters * 2),
        ("twins", ctypes.c_uint16 * GUEST_SYSCALLS),
    )


class MachineTable(ctypes.Structure):
    _fields_ = (
        *_words("registers_offset", "register_count"),
        *_words("stack_register", "result_register", "number_register"),
        ("syscall_registers", ctypes.c_uint32 * 6),
        ("call_registers", ctypes.c_uint32 * 2),
        *_words("syscall_jumps"),
        ("frame", SavedRegisters),
        ("narrow", Narrow),
        ("traps", Pattern * 12),
    )


class Field(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint8) for name in ("argument", "size", "steps", "unused")),
        ("offsets", ctypes.c_uint32 * 3),
    )


class Hook(ctypes.Structure):
    _fields_ = (("address", ctypes.c_uint64), *_words("role", "unused"), ("fields", Field * 4))


class Kernel(ctypes.Structure):
    _fields_ = (
        *_words("state", "hook_count"),
        ("text_start", ctypes.c_uint64),
        ("text_end", ctypes.c_uint64),
        *_words("task_tid", "task_pid", "task_name", "task_state"),
        ("hooks", Hook * KERNEL_HOOKS),
    )


class Question(ctypes.Structure):
    _fields_ = (
        *_words("state", "size"),
        ("address", ctypes.c_uint64),
        ("bytes", ctypes.c_uint8 * ANSWER_BYTES),
    )


class System(ctypes.Structure):
    _fields_ = (
        *_words(
            "wants_tracing",
            "is_tracing",
            "ignores_guest",
            "pretends",
            "hurries",
            "tick_limit",
            "lingers",
        ),
        ("machine", MachineTable),
        ("kernel", Kernel),
        ("question", Question),
    )
