"""Functions go by the names in their source, whatever compilers and linkers made of them."""

import pytest

import emutrace
from tests.support import MAIN_ARCHES, MORE_ARCHES, calls, cli
from tests.symbols import oracles

CALLS = {"scaled": 12, "guarded": 4, "versioned": 1, "parallel": 1}
FOLDED = ("-O2", "-ffunction-sections", "-fuse-ld=lld", "-Wl,--icf=all")
BUILDS = [
    *((guest, "gcc", ("-O3",), ["scaled.constprop"]) for guest in MAIN_ARCHES + MORE_ARCHES),
    ("x86_64", "gcc", ("-O2", "-fopenmp"), ["guarded.part", "versioned.avx2", "parallel._omp_fn"]),
    ("x86_64", "clang", ("-O2", "-fbasic-block-sections=all"), ["guarded.__part"]),
    ("x86_64", "clang", ("-O1", "-funique-internal-linkage-names"), [".__uniq"]),
]


@pytest.mark.parametrize(("guest", "compiler", "flags", "made"), BUILDS)
def test_copies_and_pieces_are_one_row_with_the_sources_calls(build, guest, compiler, flags, made):
    program = build("names/pieces.c", guest, *flags, compiler=compiler)
    assert all(each in oracles.run("readelf", "-sW", program) for each in made)
    recording = emutrace.run(program, export=False)
    own = [each for each in recording.profile() if each.module == program.name]
    expected = {n: c for n, c in CALLS.items() if guest == "x86_64" or n != "versioned"}
    assert sorted((e.name, e.calls) for e in own if e.name in expected) == sorted(expected.items())
    assert not [each.name for each in own if "." in each.name and "+0x" not in each.name]
    assert recording.overview.guessed_frames == 0


def test_a_region_of_openmp_makes_its_functions_accesses(build):
    program = build("names/pieces.c", "x86_64", "-O2", "-fopenmp")
    recording = emutrace.run(program, export=False, mem_functions=["parallel"])
    assert len({each.tid for each in recording.who_wrote("sink")}) == 3


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_coroutine_is_called_once(build, compiler):
    program = build("names/coroutine.cc", "x86_64", "-std=c++20", compiler=compiler)
    found = calls(emutrace.run(program, export=False))
    assert {name: count for name, count in found.items() if "counter" in name} == {"counter": 1}


def test_every_name_of_folded_functions_finds_them(build):
    program = build("names/pieces.c", "x86_64", *FOLDED, compiler="clang")
    assert oracles.symbol(program, "alpha").start == oracles.symbol(program, "omega").start
    window = emutrace.run(program, export=False, start_at="omega", stop_at="scaled.isra.0")
    assert [(each.name, each.calls) for each in window.callers("omega")] == [("main", 2)]
    assert window.outcome.stopped_at
    assert "alpha  (pieces)  (also omega)" in cli("report", window.path).stdout
    assert emutrace.check(program, "b.json", update=True, function="omega", runs=1).instructions


def test_a_routine_finds_its_version_for_this_cpu(build):
    recording = emutrace.run(build("names/pieces.c", "x86_64", "-O2", "-static"), export=False)
    assert all(each.name.startswith("__strchrnul_") for each in recording.lines("strchrnul"))


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_a_label_does_not_name_the_function_after_it(build, guest):
    flags = ("-fno-toplevel-reorder", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
    program = build("names/label.c", guest, *flags, "-s", "-rdynamic")
    found = calls(emutrace.run(program, export=False))
    assert "label" not in found
    assert 37 in [count for name, count in found.items() if name.startswith("label+0x")]


def test_stripped_arm_functions_that_share_an_index_entry_stay_apart(build):
    program = build("names/neighbours.c", "arm", "-O1", "-funwind-tables", "-s")
    assert {37, 41} <= set(calls(emutrace.run(program, export=False)).values())
