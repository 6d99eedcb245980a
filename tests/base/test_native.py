"""What the build makes of C's definitions."""

import ctypes
import re
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

from emutrace.base import c
from scripts.write_bindings import write_bindings

SOURCE = """
#include <stdint.h>
enum { LEAST = -3, MOST = UINT16_MAX };
enum { ALL_ONES = UINT32_MAX };
enum door_flag { DOOR_OPEN = 1, DOOR_OILED = 4 };
struct __attribute__((packed)) head { uint8_t kind; int32_t from; };
struct row {
    struct head head;
    union { int a; float b; } hidden;
    uint16_t late __attribute__((aligned(32)));
};
"""


def bindings(compiler, *sources):
    names = [f"{number}.c" for number in range(len(sources))]
    for name, source in zip(names, sources, strict=True):
        Path(name).write_text(source)
    flags = ("-shared", "-gdwarf-4", "-fno-eliminate-unused-debug-types")
    subprocess.run([compiler, *flags, *names, "-o", "made.so"], check=True)
    write_bindings(Path("made.so"), names, Path("made.py"))
    return runpy.run_path("made.py")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_constants_enums_and_layouts(compiler):
    made = bindings(compiler, SOURCE)
    assert (made["LEAST"], made["MOST"], made["ALL_ONES"]) == (-3, 2**16 - 1, 2**32 - 1)
    flag, row = map(made["__getattr__"], ("DoorFlag", "Row"))
    assert flag(5) == flag.OPEN | flag.OILED
    data = b"\x07\xfe\xff\xff\xff".ljust(32, b"\0") + b"\x09".ljust(32, b"\0")
    found = row.unpack(data)
    assert (found.head.kind, found.head.from_, found.late) == (7, -2, 9)
    assert np.frombuffer(data, row.dtype).tolist() == [row.packer().unpack(data)] == [(7, -2, 9)]
    assert row.split(data + b"more")[1] == b"more"
    for wrong in (data[:-1], data + b"\0"):
        with pytest.raises(ValueError):
            row.unpack(wrong)


def test_a_name_with_two_meanings_stops_the_build():
    with pytest.raises(SystemExit, match=r"0\.c:1 and 1\.c:1 both define SIZE"):
        bindings("gcc", "enum { SIZE = 1 };", "enum { SIZE = 2 };")


def test_all_that_the_stub_promises_is_there():
    names = re.findall(r"^(?:class|def) (\w+)", Path(f"{c.__file__}i").read_text(), re.MULTILINE)
    assert "drain_open" in names and all(callable(getattr(c, each)) for each in names)


def test_pointers():
    words, halves = np.arange(4, dtype=np.uint32), (ctypes.c_uint16 * 12)()
    assert halves[: c.narrow_words(words, 4, halves)] == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="gaps"):
        c.narrow_words(words[::2], 2, halves)
