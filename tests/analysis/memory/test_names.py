"""Functions, places and times, as people and NumPy spell them."""

import numpy as np
import pytest

import emutrace
from tests.support import cli


@pytest.fixture(scope="module")
def shop(build, tmp_path_factory):
    output = tmp_path_factory.mktemp("shop") / "trace"
    program = build("memory/names.cc", "x86_64", "-O2", "-static")
    return emutrace.run(program, mem=True, export=False, output=output)


@pytest.mark.parametrize(
    ("typed", "full", "count"),
    [("add", "shop::add<int>", 1), ("shop::add", "shop::add<int>", 1), ("cloned", "cloned", 3)],
)
def test_every_question_takes_the_same_short_names(shop, typed, full, count):
    (annotated,) = shop.lines(typed)
    assert annotated.name == full
    assert {each.code.function for each in shop.dump(function=typed)} == {annotated.name}
    assert sum(map(len, shop.calls(typed))) == count
    assert [(each.name, each.calls) for each in shop.callers(typed)] == [("main", count)]


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("open", "give bank::open or shop::open"),
        ("shop::close", "ran only inlined: give the function around it, main"),
        ("", "no function"),
    ],
)
def test_a_name_that_is_not_one_function_says_what_to_give(shop, typed, said):
    for ask in (shop.lines, shop.calls, shop.callers, lambda name: shop.dump(function=name)):
        with pytest.raises(emutrace.EmutraceError, match=said):
            ask(typed)


def test_lcov_covers_a_function_that_ran_only_inlined(shop):
    lines = cli("export", shop.path, "-f", "lcov", "-o", "-", check=True).stdout.splitlines()
    assert "FNDA:1,shop::peek" in lines and lines[-1] == "end_of_record"
    assert "FNDA:1,shop::close" in lines
    # LCOV 2 would hold the rest of main against the lambda in it.
    assert not any(each.startswith("FNDA:0,") for each in lines)
    assert any(each.startswith("DA:") and each.endswith(",0") for each in lines)


def test_spellings_of_a_place(shop):
    at = shop.memory("total").address
    spellings = ["&total", "shop::total", f"{at:#X}", f"{at:016x}", str(at), f"{at + 16:#x} - 0x10"]
    assert {shop.memory(each).address for each in [*spellings, at, np.uint64(at)]} == {at}
    assert shop.memory("ffffffff81c08980").address == 0xFFFFFFFF81C08980
    assert "of 16 bytes" in cli("memory", shop.path, "total-8", "--size", "0x10").stdout
    with pytest.raises(emutrace.EmutraceError, match="past all addresses"):
        shop.memory("0x10-17")


def test_times_may_come_from_a_batch(shop):
    ((call,),) = shop.calls("add")
    start, end = call["start"], call["end"]
    assert [each.time for each in shop.dump(start=start, end=end)] == list(range(start, end))
    assert shop.stacks(start)[0].frames[-1].function == "shop::add<int>"
    assert shop.memory("total", end).data == next(shop.who_wrote("total", end)).data
    assert [each.time for each in shop.dump(start=-5, end=2)] == [0, 1]


def test_bad_arguments_raise_before_the_first_item(shop):
    for ask in (
        lambda: shop.syscalls("opnat"),
        lambda: shop.accesses(start=10**12),
        lambda: shop.events(start=5, end=5),
        lambda: shop.memory_counters("total"),
        lambda: shop.export("t.json", max_slices=-1),
        lambda: emutrace.vm("true", copies="/etc"),
    ):
        with pytest.raises(emutrace.EmutraceError):
            ask()


def test_a_dump_that_finds_nothing_says_so(shop):
    done = cli("dump", shop.path, "--function", "add", "--to", "5")
    assert (done.returncode, done.stdout) == (0, "") and "no instruction fits" in done.stderr
