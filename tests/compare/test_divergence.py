"""The first divergence: the right line for real bugs, and none for equal behaviour."""

import itertools
import os
import subprocess
from pathlib import Path

import pytest

import emutrace
from emutrace.cli.render.divergence import divergence_lines
from emutrace.compare import wording
from emutrace.compare.divergence import first_divergence
from emutrace.compare.own_code import OwnCode
from tests.support import CHECKOUT, MAIN_ARCHES, PROGRAMS

EXAMPLES = CHECKOUT / "examples/portability"
CHOICES, PORTABLE = "compare/choices.c", "compare/portable.c"


def line_of(source, comment):
    lines = (PROGRAMS / source).read_text().splitlines()
    return next(n for n, text in enumerate(lines, 1) if f"/* {comment} */" in text)


@pytest.mark.parametrize(("compiler", "level"), [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O2")])
@pytest.mark.parametrize(
    ("example", "guest", "function"),
    [
        ("char_sign.c", "aarch64", "put_text"),
        ("long_double.c", "riscv64", "fill_terms"),
        ("long_size.c", "arm", "upload"),
    ],
)
def test_portability_bugs(recorded, example, guest, function, compiler, level):
    source = EXAMPLES / example
    runs = (recorded(source, each, level, compiler=compiler) for each in ("x86_64", guest))
    found = first_divergence(*runs)
    assert (found.function, found.file, found.line) == (
        function,
        str(source),
        line_of(source, "the bug"),
    )
    assert found.precision == "line" and found.certain and not found.concurrent
    assert all("main" in [frame.function for frame in side.frames] for side in found.sides)


def test_a_correct_program_has_none(recorded):
    runs = [recorded(PORTABLE, guest, level) for level in ("-O0", "-O2") for guest in MAIN_ARCHES]
    runs += [
        recorded(PORTABLE, "aarch64", "-O2", compiler="clang"),
        recorded(PORTABLE, "x86_64", "-O0", compiler="clang"),
        recorded(PORTABLE, "arm", "-O2", "-static"),
    ]
    for a, b in [*itertools.pairwise(runs), *((runs[0], each) for each in runs[2:]), runs[3::5]]:
        assert first_divergence(a, b) is None, (a.info(False)["command"], b.info(False)["command"])


@pytest.mark.parametrize("guest", ["x86_64", "aarch64"])
@pytest.mark.parametrize(("how", "comment"), [("yes", "decides"), ("crash", "crashes")])
def test_a_late_fork_in_a_thread(recorded, guest, how, comment):
    """Against the same build, and against another. The loop is longer than what a survey keeps."""
    found = first_divergence(
        recorded(CHOICES, "x86_64", "-O0", arguments=("no",)),
        recorded(CHOICES, guest, "-O0", arguments=(how,)),
    )
    assert (found.function, found.line) == ("work", line_of(CHOICES, comment))
    assert all(side.tid != side.pid for side in found.sides)
    assert (found.sides[1].action == "crashes") == (how == "crash")


def test_whole_machines(build, recorded):
    """Page faults and interrupts are no divergence, and neither is the kernel's absence."""
    program = build(CHOICES, "aarch64", "-w", "-pthread", "-O0")
    no, yes = (emutrace.vm([program, how], output=how, export=False) for how in ("no", "yes"))
    assert first_divergence(no, recorded(CHOICES, "aarch64", "-O0", arguments=("no",))) is None
    assert first_divergence(no, recorded(CHOICES, "x86_64", "-O0", arguments=("no",))) is None
    comparison = emutrace.diff(no, yes)
    assert {row.space for row in comparison.functions} == {"user", "kernel"}
    text = divergence_lines(comparison.first_divergence, ("seed 1", "seed 2"))
    assert text[0].endswith(f"in work, at {PROGRAMS / CHOICES}:{line_of(CHOICES, 'decides')}")
    assert "Other threads were alive" in text[1]
    assert text[2].startswith("  seed 1 goes on to line")


def test_without_sources_only_the_function_is_named(recorded):
    runs = (recorded(CHOICES, "aarch64", "-g0", "-static", arguments=(a,)) for a in ("no", "yes"))
    comparison = emutrace.diff(*runs)
    found = comparison.first_divergence
    assert (found.function, found.line, found.precision) == ("work", None, "function")
    assert any("no source lines" in each for each in comparison.limits)


def test_stripped_programs(recorded):
    comparison = emutrace.diff(*(recorded(PORTABLE, guest, "-O2", "-s") for guest in MAIN_ARCHES))
    assert comparison.first_divergence is None
    assert sum("is stripped" in each for each in comparison.limits) == 3


def test_unrelated_programs(recorded):
    runs = (recorded(source, "x86_64", "-O2") for source in (PORTABLE, EXAMPLES / "char_sign.c"))
    assert any("unrelated" in each for each in emutrace.diff(*runs).limits)


def test_partial_recordings(recorded):
    whole = recorded(CHOICES, "x86_64", "-O0", arguments=("no",))
    Path("cut.emutrace").write_bytes(whole.path.read_bytes()[:-20])
    Path("head.emutrace").write_bytes(whole.path.read_bytes()[:1000])
    for part, limit in [
        ("head.emutrace", "cut off"),
        ("cut.emutrace", "cut off"),
        (recorded(CHOICES, "x86_64", "-O0", arguments=("no",), stop_at="work"), "only a part"),
        (recorded(CHOICES, "x86_64", "-O0", arguments=("no",), last=50_000), "start at different"),
    ]:
        comparison = emutrace.diff(whole, part)
        assert not comparison.has_finding
        assert any(limit in each for each in comparison.limits)
        assert not any("machine" in each for each in comparison.limits)


def test_a_comment_that_moves_the_lines_is_none(recorded, tmp_path):
    edited = tmp_path / "portable.c"
    edited.write_text("\n\n\n" + (PROGRAMS / PORTABLE).read_text())
    comparison = emutrace.diff(
        recorded(PORTABLE, "x86_64", "-O0"), recorded(edited, "x86_64", "-O0")
    )
    assert comparison.first_divergence is None
    assert any("edited" in each for each in comparison.limits)


def test_a_divergence_that_begins_as_another_order(recorded):
    source = "compare/commas.c"
    found = first_divergence(*(recorded(source, guest, "-O0") for guest in ("x86_64", "aarch64")))
    assert (found.line, found.evidence) == (line_of(source, "decides"), "lines")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_decisions_that_change_no_call_are_suspects(recorded, compiler):
    source = "compare/tally.c"
    guests = ("x86_64", "aarch64", "riscv64")
    signed, *unsigned = (recorded(source, guest, "-O2", compiler=compiler) for guest in guests)
    comparison = emutrace.diff(signed, unsigned[0])
    assert comparison.has_finding and comparison.first_divergence is None
    suspect = comparison.suspects[0][0]
    line = line_of(source, "decides")
    assert (suspect.line, suspect.next_line, suspect.recording) == (
        line,
        line + 1,
        str(signed.path),
    )
    assert wording.suspects(comparison, 1)[1].endswith(f"only A went on to line {line + 1}")
    assert emutrace.diff(*unsigned).suspects == ((),)


def test_the_timing_of_threads_is_none_if_the_results_agree(recorded):
    source = "compare/waits.c"
    quick = recorded(source, "x86_64", "-O0", "-DSLOW=0", "-DBYTE=-1")
    comparison = emutrace.diff(quick, recorded(source, "aarch64", "-O0", "-DSLOW=2", "-DBYTE=-1"))
    found = comparison.first_divergence
    assert (found.line, found.concurrent) == (line_of(source, "decides"), False)
    assert any(f":{line_of(source, 'waits')}; that is put down" in e for e in comparison.limits)
    slow = recorded(source, "x86_64", "-O0", "-DSLOW=2", "-DBYTE=-1")
    assert not emutrace.diff(quick, slow).has_finding


def test_output_of_nothing_that_one_compiler_drops_is_none(recorded):
    flags = ("compare/waits.c", "x86_64", "-O0", "-DSLOW=0", "-DBYTE=-1")
    comparison = emutrace.diff(recorded(*flags), recorded(*flags, compiler="clang"))
    assert not comparison.has_finding
    assert any("put down to its compiler" in each for each in comparison.limits)


def test_cpp_streams_show_the_line(recorded):
    source = "compare/streams.cc"
    found = first_divergence(*(recorded(source, guest, "-O2") for guest in ("x86_64", "aarch64")))
    assert (found.line, found.certain) == (line_of(source, "decides"), False)


def test_a_machines_vdso_is_not_own_code(guests_are_fetched):
    """It takes other paths whenever a tick comes between its reads of the clock."""
    recording = emutrace.vm("date", arch="aarch64", export=False)
    assert "linux-vdso.so.1" in {each.module for each in recording.profile()}
    own = OwnCode(recording.reader)
    assert [own.code.modules[each].name for each in own.modules] == ["busybox"]


@pytest.mark.parametrize("flags", [(), ("-trimpath",)])
def test_gos_runtime_is_not_own_code(flags):
    Path("idle.go").write_text(
        'package main\nimport "strconv"\nfunc main() { strconv.Itoa(99 << 9) }'
    )
    variables = {**os.environ, "CGO_ENABLED": "0"}
    subprocess.run(["go", "build", *flags, "idle.go"], env=variables, check=True)
    assert OwnCode(emutrace.run("./idle", export=False).reader).called == {"main.main"}


def test_gos_preemption_is_no_divergence():
    loop = "for i := 0; i < 2e7; i++ { if sum += i; sum%7 == 0 { sum++ } }"
    Path("busy.go").write_text(f"package main\nvar sum int\nfunc main() {{ {loop} }}")
    subprocess.run(["go", "build", "busy.go"], env={**os.environ, "CGO_ENABLED": "0"}, check=True)
    runs = [emutrace.run("./busy", export=False, output=name) for name in "ab"]
    assert "runtime.asyncPreempt" in {each.name for each in runs[0].profile()}
    assert not emutrace.diff(*runs).has_finding
