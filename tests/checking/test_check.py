import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import emutrace
from emutrace.checking.baseline import read_baseline
from tests.support import cli

RELEASED = Path(__file__).with_name("baseline-v1.json")


@pytest.fixture
def costly(build):
    return lambda extra=0, guest="aarch64", *flags: build(
        "compare/costly.c", guest, "-O1", "-w", f"-DEXTRA={extra}", *flags
    )


@pytest.mark.parametrize("how", [("aarch64", "-static"), ("x86_64",)])
def test_ten_folders_and_environments_give_one_count(costly, how, tmp_path, monkeypatch):
    counts = set()
    for number in range(10):
        folder = tmp_path.joinpath(*["f" * (1 + 5 * number)] * (1 + number % 3))
        folder.mkdir(parents=True)
        monkeypatch.chdir(folder)
        monkeypatch.setenv(f"VARIABLE_{number}", "v" * 37 * number)
        monkeypatch.setenv("QEMU_CPU", "max")
        program = shutil.copy(costly(0, *how), folder)
        command = [program if number % 2 else "./costly", f"--input={folder}/input"]
        counts.add(emutrace.check(command, "cost.json", update=True, runs=1).instructions)
    assert len(counts) == 1


def test_a_regression_of_two_percent(costly):
    written = cli("check", "--baseline", "cost.json", "--update", costly())
    assert written.returncode == 0 and written.stdout.count("\n") == 1
    assert Path("cost.json").stat().st_size < 5000
    assert emutrace.check(costly(), "cost.json", runs=1).change_percent == 0

    slower = ("check", "--runs", "1", "--baseline", "cost.json")
    result = cli(*slower, "--json", costly(4400))
    found = json.loads(result.stdout)
    assert result.returncode == 1 and 1.5 < found["change_percent"] < 2.5
    assert found["functions"][0]["name"] == "growing"
    result = cli(*slower, "--markdown", "--tolerance", "3%", costly(4400))
    assert result.returncode == 0 and "| `growing` |" in result.stdout


def test_one_function(costly):
    written = emutrace.check(costly(), "cost.json", update=True, function="steady", runs=1)
    assert read_baseline(Path("cost.json")).functions.keys() == {"steady", "spin"}
    assert emutrace.check(costly(4400), "cost.json", runs=1).instructions == written.instructions
    with pytest.raises(emutrace.EmutraceError, match="did you mean steady"):
        emutrace.check(costly(), "cost.json", update=True, function="stedy")


def test_a_released_baseline_from_another_qemu(costly):
    verdict = emutrace.check(costly(), RELEASED, tolerance=100, runs=1)
    assert (verdict.baseline, verdict.function) == (5012, "steady")
    assert "QEMU differs" in verdict.notes[0] and "libc.so.6 changed" in verdict.notes[1]


def test_a_program_that_does_not_repeat(costly):
    verdict = emutrace.check(costly(), "cost.json", update=True, env=["DRIFT=file"])
    assert not verdict.repeats and "does not repeat" in verdict.notes[0]


def test_another_run_is_an_error(costly):
    with pytest.raises(emutrace.EmutraceError, match="exited with status 1"):
        emutrace.check(costly(), RELEASED, env=["FAIL=1"], runs=1)
    with pytest.raises(emutrace.EmutraceError, match="is for aarch64, not x86_64"):
        emutrace.check(costly(0, "x86_64"), RELEASED)
    Path("source.c").write_text("int main;")
    with pytest.raises(emutrace.EmutraceError, match="is no baseline"):
        emutrace.check(costly(), "source.c", update=True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("5012", '"5,012"', '"instructions" that is not a whole number'),
        ("5012", "0", "above 0"),
        ("5012,", "5012", "line 4"),
        ('line": 1', 'line": 2', "upgrade emutrace"),
        ('"spread": 0,', '"instructions": 9,', "twice"),
        ('"spread": 0,', "\n=======\n", "merge conflict"),
        ('"spin": 5002', '"spin": -1', '"functions"'),
    ],
)
def test_an_edited_baseline(old, new, cause):
    Path("cost.json").write_text(RELEASED.read_text().replace(old, new))
    with pytest.raises(emutrace.EmutraceError, match=cause):
        read_baseline(Path("cost.json"))


def test_a_baseline_saved_on_windows():
    Path("cost.json").write_text(RELEASED.read_text(), "utf-16", newline="\r\n")
    assert read_baseline(Path("cost.json")) == read_baseline(RELEASED)


def test_the_pytest_fixture(costly):
    Path("test_cost.py").write_text(
        "import os\ndef test_it(emutrace_check):\n    emutrace_check(os.environ['P'], runs=1)\n"
    )

    def run(program, *options):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *options]
        environment = {**os.environ, "P": str(program)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert run(costly(), "--emutrace-update").returncode == 0
    assert Path("baselines/test_cost.test_it.json").exists()
    result = run(costly(4400))
    assert result.returncode == 1 and "Regression" in result.stdout and "growing" in result.stdout
