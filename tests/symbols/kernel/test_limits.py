"""Small kernels that would cost much."""

import gzip
import struct
from functools import partial

import pytest
import zstandard

from emutrace.base.compression import decompressed, room_for
from emutrace.base.errors import EmutraceError
from emutrace.symbols.elf import Elf
from emutrace.symbols.kernel.btf import ARRAY, INT, STRUCTURE, TYPEDEF, btf_types
from emutrace.symbols.kernel.kallsyms import MAX_SYMBOLS, kallsyms_in
from emutrace.symbols.kernel.layouts import LayoutTable
from emutrace.symbols.kernel.memory import KernelMemory, flattened
from tests.support.caps import capped
from tests.symbols.kernel.made_up import BASE, COMPRESSORS, image, vmlinux

NAMES = b"\0task_struct\0pid\0loop\0"
TASK, PID, LOOP = (NAMES.index(each) for each in (b"task_struct", b"pid", b"loop"))


def btf(*words, claimed=0):
    types = struct.pack(f"<{len(words)}I", *words)
    names_at, size = len(types), len(types) + claimed
    return struct.pack("<HBB5I", 0xEB9F, 1, 0, 24, 0, size, names_at, len(NAMES)) + types + NAMES


def test_types_that_hold_themselves_leave_the_others_usable():
    members = (*(0, 2, 0) * 5000, LOOP, 3, 0, LOOP, 4, 0, PID, 1, 32)
    task = (TASK, STRUCTURE << 24 | len(members) // 3, 8, *members)
    types = btf_types(
        btf(0, INT << 24, 4, 32, *task, 0, TYPEDEF << 24, 3, 0, ARRAY << 24, 0, 4, 1, 2)
    )
    table = LayoutTable(LayoutTable.pack(types))
    assert table.offset_of("task_struct", "pid") == (4, 4)
    assert table.offset_of("task_struct", "missing") is None


def test_types_that_claim_more_than_the_file_has():
    types = btf_types(btf(0, INT << 24, 4, 32, TASK, STRUCTURE << 24, 8, claimed=4000))
    assert LayoutTable(LayoutTable.pack(types)).size_of("task_struct") == 8


@pytest.mark.parametrize("compress", [partial(gzip.compress, compresslevel=1), zstandard.compress])
def test_a_kernel_that_grows_too_much_is_refused(open_kernel, compress):
    packed = compress(image() + bytes(96 << 20))
    with capped(300), pytest.raises(EmutraceError, match="too large"):
        open_kernel(packed)


@pytest.mark.parametrize("method", COMPRESSORS)
def test_each_method_stops_at_the_limit(method):
    packed = COMPRESSORS[method](bytes(100_000))
    assert decompressed(packed, 100_001) == bytes(100_000)
    assert decompressed(packed, 99_999) is None


def test_no_file_may_grow_past_a_gibibyte():
    assert room_for(100 << 20) == 1 << 30


def test_too_many_symbols_give_no_names():
    memory = KernelMemory(BASE, image(symbols=[(0x100, "tf")] * (MAX_SYMBOLS + 1)))
    with capped(300):
        assert kallsyms_in(memory) == []


def test_a_far_section_is_not_reached_by_filling_the_gap(tmp_path):
    file = vmlinux(tmp_path, "-Wl,--section-start=.data=0xffffffffb0000000")
    assert 0 < len(flattened(Elf.from_bytes(file.read_bytes())).data) < 1 << 20
