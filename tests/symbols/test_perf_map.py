import struct

from hypothesis import given
from hypothesis import strategies as st

from emutrace.symbols.perf_map import JitDump, JitFunction, PerfMap, jit_functions_in


def test_a_map_is_read_as_it_grows():
    perf_map = PerfMap()
    assert perf_map.feed(b"1000 20 JS:*first one\nnonsense\n5 0 empty\n0x2000 0x10 sec") == [
        JitFunction(0x1000, 0x1020, "JS:*first one")
    ]
    assert perf_map.feed(b"ond\xff\r\n") == [JitFunction(0x2000, 0x2010, "second\\xff")]


def jitdump(order):
    def record(kind, time, layout, *fields):
        body = struct.pack(order + layout, *fields)
        return struct.pack(order + "IIQ", kind, 16 + len(body), time) + body

    lines = (0x1000, 7, b"a.js", 0x1002, 9, b"\xff")
    return b"".join(
        (
            struct.pack(order + "III28x", 0x4A695444, 1, 40),
            record(2, 5, "QQ QI4x5s QI4x2s", 0x1000, 2, *lines),
            record(0, 6, "8xQQQ8x2s4s", 0x1000, 0x1000, 4, b"f", b"code"),
            record(4, 7, "16x"),
            record(1, 8, "16xQQQ8x", 0x1000, 0x3000, 4),
            record(1, 9, "16xQQQ8x", 0x9000, 0x4000, 4),
        )
    )


@given(st.sampled_from("<>"), st.integers(0, 400))
def test_a_jitdump_is_read_as_it_grows(order, cut):
    data, dump = jitdump(order), JitDump()
    lines = ((0, "a.js", 7), (2, "a.js", 9))
    assert dump.feed(data[:cut]) + dump.feed(data[cut:]) == [
        JitFunction(0x1000, 0x1004, "f", b"code", 6, lines),
        JitFunction(0x3000, 0x3004, "f", b"code", 8, lines),
    ]


@given(st.integers(4, 300), st.binary(min_size=1, max_size=8))
def test_a_damaged_jitdump_gives_fewer_names(at, damage):
    data = jitdump("<")
    found = jit_functions_in(data[:at] + damage + data[at + len(damage) :])
    assert all(each.name and each.start < each.end for each in found)


def test_lines_that_a_files_name_has_shifted_are_dropped():
    first, _ = jit_functions_in(jitdump("<").replace(b"a.js", b"a\0js"))
    assert (first.name, first.lines) == ("f", ())
