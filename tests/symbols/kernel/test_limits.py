"""Small kernels that would cost much."""

import struct
import zlib

import pytest

from emutrace.errors import EmutraceError
from emutrace.symbols.elf import Elf
from emutrace.symbols.kernel.btf import ARRAY, INT, STRUCTURE, TYPEDEF, btf_types
from emutrace.symbols.kernel.layouts import LayoutTable
from emutrace.symbols.kernel.memory import flattened
from tests.symbols.kernel.made_up import image, vmlinux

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


def test_a_kernel_that_grows_too_much_is_refused(open_kernel):
    stream = zlib.compressobj(9, wbits=16 + zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    packed = stream.compress(image()) + stream.compress(bytes(80 << 20)) + stream.flush()
    with pytest.raises(EmutraceError, match="too large"):
        open_kernel(packed)


def test_a_far_section_is_not_reached_by_filling_the_gap(tmp_path):
    file = vmlinux(tmp_path, "-Wl,--section-start=.data=0xffffffffb0000000")
    assert 0 < len(flattened(Elf.from_bytes(file.read_bytes())).data) < 1 << 20
