import re
import subprocess
from pathlib import Path

import pytest

import emutrace
from tests.support import CHECKOUT, MAIN_ARCHES, MORE_ARCHES, PROGRAMS, cli

COPIED = PROGRAMS / "export/copied.c"


def exported(recording, **window):
    recording.export("t.info", **window)
    text = Path("t.info").read_text()
    return text, {int(n): int(count) for n, count in re.findall(r"^DA:(\d+),(\d+)", text, re.M)}


@pytest.fixture(scope="module")
def by_gcov(build):
    program = build("export/copied.c", "x86_64", "--coverage")
    subprocess.run(program, check=True)
    command = ["gcov", "--stdout", *program.parent.glob("*.gcda")]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return {int(n): int(count) for count, n in re.findall(r"^ *(\d+)\*?: *(\d+):", listing, re.M)}


@pytest.mark.parametrize(
    ("guest", "compiler", "level"),
    [
        *((guest, "gcc", level) for guest in MAIN_ARCHES + MORE_ARCHES for level in ("-O0", "-O2")),
        ("x86_64", "gcc", "-O3"),
        ("x86_64", "clang", "-O0"),
        ("x86_64", "clang", "-O2"),
    ],
)
def test_counts_agree_with_gcov(build, by_gcov, guest, compiler, level):
    program = build("export/copied.c", guest, level, compiler=compiler)
    recording = emutrace.run(program, export=False)
    text, found = exported(recording)
    mark = "checked" if compiler == "gcc" or level == "-O0" else "checked(?! with)"
    mark += "(?! at -O0)" * (level != "-O0")
    lines = COPIED.read_text().splitlines()
    checked = [n for n, line in enumerate(lines, 1) if n > 1 and re.search(mark, line)]
    assert {n: found[n] for n in checked} == {n: by_gcov[n] for n in checked}
    assert f"FNDA:{by_gcov[6]},mixed" in text
    assert "FNDA:10,square" in text or level != "-O0"
    assert ("TN:estimated" in text) == (level != "-O0")
    (collatz,) = recording.lines("collatz")
    assert all(each.count == found[each.line] for each in collatz.lines if each.line)
    assert all(each.estimated == (level != "-O0") for each in collatz.lines if each.line)


def test_the_report_marks_estimates(build):
    for level in ("-O0", "-O2"):
        emutrace.run(build("export/copied.c", "x86_64", level, compiler="gcc"), export=False)
        shown = cli("report", "trace.emutrace", "--function", "collatz").stdout
        assert ("~8,392" in shown) == ("marks an estimate" in shown) == (level == "-O2")


@pytest.mark.parametrize(
    ("options", "window"),
    [
        ({"start_at": "harmful"}, {}),
        ({"stop_at": "harmful"}, {}),
        ({}, {"start": 1000}),
        ({}, {"end": -10}),
    ],
)
def test_part_of_a_run_does_not_say_that_the_rest_never_ran(build, options, window):
    recording = emutrace.run(build("export/counted.c"), export=False, **options)
    text, found = exported(recording, **{k: n % recording.overview.end for k, n in window.items()})
    assert "TN:partial" in text and found and all(found.values()) and "FNDA:0" not in text


@pytest.mark.parametrize("word", ["", "stop"])
def test_a_pause_at_either_end_makes_coverage_partial(build, word):
    program = build("export/pausing.c", "x86_64", f"-I{CHECKOUT / 'emutrace/include'}")
    text, found = exported(emutrace.run([program, word], export=False, paused=not word))
    assert "TN:partial" in text and all(found.values())


def test_a_rebuilt_program_with_a_fixed_id_supplies_no_lines():
    source, fixed = (PROGRAMS / "export/counted.c").read_text(), "-Wl,--build-id=0x12345678"
    for number, text in enumerate([source, "\n" + source, source.replace("% 5", "% 6")]):
        Path("p.c").write_text(text)
        subprocess.run(["gcc", "-g", fixed, "p.c", "-o", "p"], check=True)
        recording = emutrace.open("trace.emutrace") if number else emutrace.run("./p", export=False)
        assert ("FNDA:0,never" in exported(recording)[0]) == (not number)
