import os

from hypothesis import given
from hypothesis import strategies as st

from emutrace.symbols import Function, PerfMap


def test_the_map_is_followed_as_it_grows(tmp_path):
    path = tmp_path / "perf-1.map"
    perf_map = PerfMap(path)
    assert perf_map.function_at(0x1000)[0] is None
    with path.open("wb", buffering=0) as file:
        file.write(b"1000 20 JS:*first one\nnonsense\n0x2000 0x10 sec")
        assert perf_map.function_at(0x101F) == (Function("JS:*first one", 0x1000, False), 0x1020)
        assert perf_map.function_at(0x2000)[0] is None
        file.write(b"ond\xff\r\n")
        assert perf_map.function_at(0x2000)[0].name == "second\\xff"
        assert perf_map.function_at(0x1020) == (None, 0x2000)
    path.write_text("3000 1 anew\n")
    assert [bool(perf_map.function_at(at)[0]) for at in (0x1000, 0x3000)] == [False, True]


def test_a_pipe_is_no_map(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert PerfMap(tmp_path / "pipe").function_at(1)[0] is None


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10)), max_size=12))
def test_later_entries_win(tmp_path_factory, entries):
    path = tmp_path_factory.getbasetemp() / "random.map"
    path.write_text("".join(f"{at:x} {size:x} f{n}\n" for n, (at, size) in enumerate(entries)))
    expected = [None] * 41
    for n, (at, size) in enumerate(entries):
        expected[at : at + size] = [Function(f"f{n}", at, False)] * size
    perf_map = PerfMap(path)
    for address in range(41):
        function, end = perf_map.function_at(address)
        assert set(expected[address:end]) == {function}
