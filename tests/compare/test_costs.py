import pytest

import emutrace
from emutrace.analysis.names.function_names import routine_name, source_name
from emutrace.arch.kinds import InstructionClass, kinds_of
from emutrace.compare.identity import generic_name, syscall_meaning
from tests.symbols import oracles

PORTABLE = "compare/portable.c"
DECISION = InstructionClass.BRANCH | InstructionClass.DECISION


def test_one_build_has_the_counts_of_report(recorded):
    run = recorded("fib.c", "aarch64", "-O1", "-static")
    comparison = emutrace.diff(run, run)
    rows = {row.name: row.sides[1] for row in comparison.functions}
    for each in (each for each in run.profile() if each.name in ("main", "fib")):
        assert vars(rows[each.name]) == {
            "calls": each.calls,
            "self": each.self,
            "total": each.total,
            "inlined": False,
        }
    assert comparison.runs[0].instructions == run.overview.instructions
    assert not comparison.has_finding


def test_overloads_that_share_a_row_are_named(recorded, tmp_path):
    source = tmp_path / "overloads.cc"
    source.write_text(
        "void f(int n) { while (n--); }\nvoid f(double) {}\n"
        "int main(int count, char **) { f(count); f(1.0); }"
    )
    one, other = (recorded(source, "x86_64", arguments=each) for each in ((), ("x",)))
    sentence = "several functions of one name share the row of f"
    assert sentence in emutrace.diff(one, other).limits
    assert sentence not in emutrace.diff(one, one).limits


def test_an_inlined_function_keeps_its_row(recorded):
    comparison = emutrace.diff(*(recorded(PORTABLE, "aarch64", level) for level in ("-O0", "-O2")))
    rows = {row.name: row.sides for row in comparison.functions}
    called, inlined = rows["larger"]
    assert (called.calls, inlined.calls, inlined.inlined) == (40 * 200, 0, True)
    assert 40 * 200 <= inlined.self < called.self
    assert rows["solve"][1].total == rows["solve"][1].self + inlined.self
    for side, run in enumerate(comparison.runs):
        assert sum(each[side].self for each in rows.values()) == run.instructions
    changes = [abs(row.change) for row in comparison.functions]
    assert changes == sorted(changes, reverse=True)


def test_clones_match_their_function(recorded):
    plain, cloned = (recorded("compare/clones.c", "x86_64", level) for level in ("-O0", "-O2"))
    made = oracles.run("nm", cloned.reader.head["command"][0])
    assert all(each in made for each in ("scaled.constprop", "left_of.isra", "log_if.part"))
    comparison = emutrace.diff(plain, cloned)
    calls = {row.name: [each.calls for each in row.sides] for row in comparison.functions}
    assert (calls["scaled"], calls["left_of"], calls["log_if"]) == ([30, 30], [30, 30], [60, 2])
    assert not comparison.has_finding


def test_a_library_that_one_side_has_no_names_for(recorded):
    runs = (recorded("compare/clones.c", guest, "-O0") for guest in ("x86_64", "aarch64"))
    rows = {row.name: row.sides for row in emutrace.diff(*runs).functions}
    assert all(each.self for name in ("(the rest of libc.so.6)", "printf") for each in rows[name])
    assert "__vfprintf_internal" not in rows


def test_names():
    assert routine_name("__memmove_avx_unaligned_erms") == "memmove"
    assert source_name("ns::f[abi:cxx11].part.0") == "ns::f"
    assert generic_name("Box<pair<long, int>>::operator<<") == "Box::operator<<"
    assert {syscall_meaning(each) for each in ("open", "openat")} == {"open"}
    assert {syscall_meaning(each) for each in ("newfstatat", "fstat64", "statx")} == {"stat"}


@pytest.mark.parametrize(
    ("arch", "expected"),
    [
        (
            "x86_64",
            {
                "7405": DECISION,  # je
                "e800100000": InstructionClass.BRANCH | InstructionClass.STORE,  # call
                "ffe0": DECISION,  # jmp rax
                "488b07": InstructionClass.LOAD,
                "06": 0,  # No instruction.
                "488907": InstructionClass.STORE,
                "488d0407": 0,  # lea
                "f0ff07": InstructionClass.LOAD | InstructionClass.STORE | InstructionClass.ATOMIC,
                "660ffec1": InstructionClass.VECTOR,  # paddd
                "f20f58c1": 0,  # addsd
            },
        ),
        (
            "aarch64",
            {
                "40000054": DECISION,
                "c0035fd6": InstructionClass.BRANCH,
                "200040f9": InstructionClass.LOAD,
                "20fc0288": InstructionClass.STORE | InstructionClass.ATOMIC,
                "2084a24e": InstructionClass.VECTOR,
            },
        ),
        (
            "riscv64",
            {
                "11c1": DECISION,
                "8280": InstructionClass.BRANCH,
                "0861": InstructionClass.LOAD,
                "08e1": InstructionClass.STORE,
            },
        ),
        (
            "s390x",
            {
                "a7840004": DECISION,
                "07fe": InstructionClass.BRANCH,
                "50102000": InstructionClass.STORE,
            },
        ),
    ],
)
def test_kinds_of_instructions(arch, expected):
    found = kinds_of(arch, 0, [bytes.fromhex(each) for each in expected])
    assert dict(zip(expected, found, strict=True)) == expected
