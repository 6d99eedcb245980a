"""The numbers and layouts that recordings hold. A header may add to them, but change none."""

import pytest

from emutrace.base import c
from emutrace.base.c import RecordKind
from emutrace.format import wire

KINDS = """ACCESS STAMP TASK STACK LEFT PAUSE SYSCALL DATA RESULT FORK GAP MEMORY TRAP RESUME SWITCH
    WAKE PROBE STREAM END PHRASE=30 ESCAPE POST=33 AWAIT STACK_PRINT=40"""
ENUMS = {
    "RecordKind": KINDS,
    "ChannelKind": "READY SIGNAL DATA ROOM FUTEX START THREAD_END SIBLING_END PROCESS",
    "TrapKind": "INTERRUPT EXCEPTION SYSCALL RESET",
    "MemoryChangeKind": "TRAFFIC MAPPED UNMAPPED DISCARDED BREAK SHARED COPIED FILE_WRITTEN LENT",
    "PrintKind": "LEFT FOUND BEFORE_SHIFT AFTER_SHIFT",
    "CaptureSize": "FIXED STRING ARGUMENT RESULT STRINGS IOVEC MESSAGE_NAME MESSAGE_DATA",
    "Exit": "PLAIN CALL RETURN JUMP",
    "BlockFlag": "ENTRY=1 STUB NAMED=4 UNBOUNDED=8 SECOND_SET=16 JOINS=32 KERNEL=64 RENAMED=128",
}
CONSTANTS = """ACCESS_UNKNOWN=8 STAMP_JOINS=1 STAMP_SIBLING END_AT_BOUNDARY=1 END_BY_SIGNAL
    STACK_ADJUSTED=1 STACK_SWITCHED STACK_RESUMED=4 SYSCALL_LEAVES=1 TASK_HAS_REGISTERS=1
    TASK_IN_SYSTEM TASK_IS_OLD=4 TASK_IN_USER=8 TASK_CPU_SHIFT=4 TASK_NAMES_WAITS=4096 GAP_FOR_ALL=1
    GAP_RESTORES=8 DATA_OF_STATE=8191 DATA_WITHHELD=4294967295 RESUME_IN_USER=1 RESUME_FROM_SYSCALL
    SWITCH_ENDS=1 SWITCH_BY_EXEC SWITCH_BY_SIGNAL=4 WAKE_IS_NEW=1 RESULT_SIGRETURN=-513
    RESULT_RESTART NARROW_NUMBER_BITS=20 NO_TWIN=513 PHRASE_BLOCKS=32 PHRASE_IS_FIRST=1
    MOST_PHRASES=32768 SITE_BITS=15 SHADOW_BITS=15 TWO_HALVES=57344 EXIT_SPLIT=4 STAND_IN_SYSCALLS=3
    DATA_ARGUMENT_SHIFT=4 DATA_SIZE_SHIFT=1 STAND_INS=516 APART_REGIONS=1073741824"""
# Each field has its size in bytes, and there is no padding.
STRUCTS = {
    "Access": "address:8 value:8",
    "Stamp": "sequence:8 host_ns:8",
    "Task": "process_image:4 pid:4 tid:4 return_slot:4",
    "Stack": "sp:8 signal:4 owner:8",
    "StackPrint": "sp:8 name:8 word_size:4 words:64",
    "Place": "pc:8 sp:8",
    "SyscallEntry": "number:4 arguments:48",
    "MemoryChange": "first:8 second:8",
    "Resume": "pc:8 sp:8 result:8 signal:4",
    "Wake": "process_image:4 tid:4",
    "ProbeValues": "values:32",
    "Block": "address:8 region:4 stack_delta:4 instructions:2 size:2 exit:1 flags:1 "
    "tail_instructions:2 function:4 tail_function:4 code:4 placement:4",
}


@pytest.mark.parametrize(("enum", "listed"), [*ENUMS.items(), (None, CONSTANTS)])
def test_numbers(enum, listed):
    """They are counted as in C."""
    expected = -1
    for each in listed.split():
        name, _, given = each.partition("=")
        expected = int(given or expected + 1)
        assert getattr(getattr(c, enum) if enum else c, name) == expected, name


@pytest.mark.parametrize("name", STRUCTS)
def test_layouts(name):
    dtype = getattr(c, name).dtype
    sizes = {field: dtype[field].itemsize for field in dtype.names}
    assert " ".join(f"{field}:{size}" for field, size in sizes.items()) == STRUCTS[name]
    assert sum(sizes.values()) == dtype.itemsize


@pytest.mark.parametrize(
    ("kind", "word"), [(RecordKind.STACK, 0x8C00A002), (RecordKind.AWAIT, 0xFC10A002)]
)
def test_headers(kind, word):
    assert wire.header(kind, 5, 2) == word
    assert list(wire.records(wire.WORD.pack(word) + b"a record")) == [(kind, 5, b"a record")]
