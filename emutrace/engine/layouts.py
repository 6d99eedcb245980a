"""The structs and constants that cross over from outputs.h, state.h and ways.h."""

import ctypes
from enum import IntEnum, IntFlag

import numpy as np

NO_BLOCK = NO_FUNCTION = NO_SYSCALL = 0xFFFFFFFF
END_OF_TIME = 2**64 - 1


class FrameFlag(IntFlag):
    GUESSED = 1
    SIGNAL = 2
    VISITOR = 4
    FOLDED = 8
    SYSCALL = 16
    BEGUN = 32
    UNFINISHED = 64
    PINNED = 128
    CALLED = 2048


class FunctionFlag(IntFlag):
    STOPS = 2
    WATCHED = 4
    PARKS = 8
    GENERATED = 16


class Way(IntFlag):
    FOREIGN = 1
    OWN = 2
    CALLS_OUT = 4
    DECIDES = 8


class Ending(IntEnum):
    STILL_RUNNING = 0
    ENDED_RUNNING = 1
    ENDED_IN_SYSCALL = 2
    ENDED_BY_SIGNAL = 3
    ENDED_BY_GAP = 4


class EventKind(IntEnum):
    """What a kernel event's thread did, and what its values then are."""

    RUNS = 0
    LEAVES = 1  # Its CPU: the kernel's word for its state.
    WAKES = 2  # The other's process image and tid.
    PROBE = 3  # What the hook whose number is the detail has read.
    PROBE_END = 4


class MemoryChange(IntEnum):
    """What a memory note says, and what its two values then are."""

    TRAFFIC = 0  # The bytes loaded and stored since the thread's last such note.
    MAPPED = 1  # An address and a size, as for the next two.
    UNMAPPED = 2
    DISCARDED = 3
    BREAK = 4  # The heap's end.
    SHARED = 5  # The next mapping's address, and a number for its first byte in all who share it.


NOTE_PLACEMENT, NOTE_FORK = 16, 17  # With a placement whose code ran, or the child's process image.


class Inspect(IntFlag):
    RUNS = 1
    MOMENT = 2
    STEPS = 4


class StepKind(IntEnum):
    """What a row of accesses stands for. With Inspect.STEPS, a range's size is in its value."""

    LOAD = 0
    STORE = 1
    REPLACES = 2  # A syscall gave a range other contents.
    FORGETS = 3  # A range was unmapped, or anything may have been written there.
    STAMP = 4
    IDLE_STAMP = 5  # Its thread has run no instruction since the last.
    UNKNOWN = 6  # A write that only a load has shown. The engine gives none.


SIGNAL_FRAME = 0xFFFFFF00  # As an access's syscall, plus the signal.


def _struct(**groups: str) -> np.dtype[np.void]:
    """Lay out fields as C does. Each keyword is a NumPy type code, with an optional suffix."""
    fields = [
        (name, f"<{code.partition('_')[0]}")
        for code, names in groups.items()
        for name in names.split()
    ]
    return np.dtype(fields, align=True)


FUNCTION = _struct(u8="calls self total flags")
CALLER = _struct(u8="calls total")
CALL_SITE = _struct(u8="calls total", u4="block instruction caller callee")
NODE = _struct(u8="calls self", u4="parent function")
PARTIAL_RUN = _struct(u4="id", u2="first end", i4="runs")
SLICE = _struct(
    u8="start end serial instructions", u4="name context", u2="depth flags", u4_="signal"
)
STACK_ENTRY = _struct(u4="block instruction function", u2="flags signal")
SYSCALL = _struct(
    u8="serial start end a0 a1 a2 a3 a4 a5",
    i8="result",
    u4="number has_returned process_image pid tid data data_words stack stack_depth fibre",
)
THREAD_END = _struct(
    u8="start end instructions hash",
    u4="process_image pid tid ending syscall stack stack_depth cpu",
)
CONTEXT_INFO = _struct(u4="id process_image pid tid is_fibre")
WALL_TIME = _struct(u8="time host_ns", u4="tid")
MEMORY_ACCESS = _struct(
    u8="time address value",
    u4="block instruction process_image tid syscall",
    u1="size is_store has_value kind",
    u4_="stream",
)
MEMORY_NOTE = _struct(u8="time first second", u4="process_image kind")
BLOCK_RUN = _struct(
    u8="time", u4="block instruction process_image tid accesses", u2="count", u1="is_resumed"
)
SEEN_STACK = _struct(u4="process_image pid tid syscall first depth cpu")
KERNEL_EVENT = _struct(u8="time v0 v1 v2 v3", u4="process_image tid", u2="cpu kind detail")
SYNC_POINT = _struct(u8="arrival site", u4="enters leaves first_key", u2="keys", u1="wants offers")
WAY_KEY = _struct(u8="key", u4="instruction")
WAY = _struct(u8="hash sum keys", u4="first_block has_begun")
WAY_EVENT = _struct(u8="key time", u4="block source process_image tid", u2="instruction is_arrival")
WAY_FOCUS = _struct(u8="until", u4="process_image tid lists unused")

OUTPUTS = {
    "functions": FUNCTION,
    "callers": CALLER,
    "block_runs": np.dtype("<i8"),
    "partial_runs": PARTIAL_RUN,
    "call_sites": CALL_SITE,
    "nodes": NODE,
    "slices": SLICE,
    "tail": SLICE,
    "syscalls": SYSCALL,
    "syscall_data": np.dtype("<u4"),
    "syscall_stacks": STACK_ENTRY,
    "thread_ends": THREAD_END,
    "thread_stacks": STACK_ENTRY,
    "new_contexts": CONTEXT_INFO,
    "wall_times": WALL_TIME,
    "accesses": MEMORY_ACCESS,
    "memory_notes": MEMORY_NOTE,
    "runs": BLOCK_RUN,
    "seen_stacks": SEEN_STACK,
    "seen_frames": STACK_ENTRY,
    "kernel_events": KERNEL_EVENT,
    "ways": WAY,
    "way_events": WAY_EVENT,
    "site_totals": np.dtype("<i8"),
    "saved": np.dtype("u1"),
}


class OptionsStruct(ctypes.Structure):
    _fields_ = [
        *(
            (name, ctypes.c_uint64)
            for name in ("start", "end", "shortest", "tail", "pins", "fold_depth", "tree_nodes")
        ),
        *(
            (name, ctypes.c_uint8)
            for name in ("slices", "syscalls", "syscall_stacks", "wall_times", "accesses")
        ),
        ("fingerprint", ctypes.c_uint8),
        *((name, ctypes.c_uint8) for name in ("block_counts", "call_sites")),
        *((name, ctypes.c_uint8) for name in ("heeds_requests", "clips_counts")),
        *((name, ctypes.c_uint8) for name in ("memory_notes", "placements", "thread_stacks")),
    ]
