import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import emutrace
from emutrace.check.baseline import read_baseline
from emutrace.pytest_plugin import file_name_of
from tests.released import VERSIONS
from tests.support import cli
from tests.support.caps import capped
from tests.support.images import program, saved, tar

RELEASED = VERSIONS[0] / "baseline.json"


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
        copy = shutil.copy(costly(0, *how), folder)
        command = [copy if number % 2 else "./costly", f"--input={folder}/input"]
        counts.add(emutrace.check(command, "cost.json", update=True, runs=1).instructions)
    assert len(counts) == 1


@pytest.mark.parametrize("is_linked_in", [True, False])
def test_the_folder_of_a_private_library_does_not_count(build, tmp_path, is_linked_in):
    library, counts = build("fib.c", "x86_64", "-shared", "-fPIC"), set()
    for folder in (tmp_path / "a", tmp_path / ("b" * 90)):
        folder.mkdir()
        shutil.copy(library, folder / "libfib.so")
        flags = [
            f"-L{folder}",
            "-Wl,--no-as-needed",
            "-lfib",
            *[f"-Wl,-rpath,{folder}"] * is_linked_in,
        ]
        built = build("compare/costly.c", "x86_64", "-w", "-DEXTRA=0", *flags)
        env = [] if is_linked_in else [f"LD_LIBRARY_PATH=/nowhere:{folder}"]
        counts.add(emutrace.check(built, "cost.json", update=True, runs=1, env=env).instructions)
    assert len(counts) == 1


@pytest.mark.parametrize(("folder", "is_noted"), [("/src/lib", True), ("/a/long/build/lib", False)])
def test_a_run_path_that_stays_is_noted(costly, folder, is_noted):
    built = costly(0, "x86_64", f"-Wl,-rpath,{folder}")
    notes = emutrace.check(built, "cost.json", update=True, runs=1).notes
    assert [f"run path {folder}" in each for each in notes] == [True] * is_noted


def test_in_an_image(costly):
    def image(extra):
        return saved(tar(program("costly", costly(extra, "aarch64", "-static"))), Cmd=["/costly"])

    options = ("check", "--runs", "1", "--baseline", "new/folder/cost.json", "--image")
    assert cli(*options, image(0), "--update").returncode == 0
    assert "exactly the baseline" in cli(*options, image(0)).stdout
    result = cli(*options, image(4400))
    assert result.returncode == 1 and "growing" in result.stdout
    result = cli(*options, image(0), "--arch", "amd64")
    assert result.returncode == 2 and "is for aarch64, not x86_64" in result.stderr


def test_the_cpu_is_pinned_and_unknown_keys_are_named(costly):
    emutrace.check(costly(), "cost.json", update=True, runs=1)
    stored = json.loads(Path("cost.json").read_text())
    assert stored.pop("cpu") == "cortex-a57"
    Path("cost.json").write_text(json.dumps({**stored, "tolerance": 5}))
    by_default = emutrace.check(costly(), "cost.json", function="", runs=1)
    assert by_default.notes == ("these keys of the baseline have no effect: tolerance",)
    assert emutrace.check(costly(), "cost.json", cpu="cortex-a57", runs=1).change_percent == 0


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
    result = cli(*slower, "--markdown", "cost.md", "--tolerance", "3%", costly(4400))
    assert result.returncode == 0 and "| `growing` |" in Path("cost.md").read_text()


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


def test_a_function_that_was_spelled_otherwise_did_not_grow(costly):
    emutrace.check(costly(), "cost.json", update=True, runs=1)
    text = Path("cost.json").read_text()
    Path("cost.json").write_text(text.replace('"spin"', '"__GI_spin.isra.0"'))
    assert '"spin"' in text and emutrace.check(costly(), "cost.json", runs=1).functions == ()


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
        ('"cpu": "', r'"cpu": "\u0000', '"cpu" that is not a name'),
        ('"cpu": "', r'"cpu": "\ud800', '"cpu" that is not a name'),
        pytest.param('"cpu": "', '"cpu": "' + "a" * 5000, '"cpu" that is not a name', id="long"),
        pytest.param("5012", "[" * 100_000, "is not JSON text", id="deep"),
    ],
)
def test_an_edited_baseline(old, new, cause):
    Path("cost.json").write_text(RELEASED.read_text().replace(old, new))
    with pytest.raises(emutrace.EmutraceError, match=cause):
        read_baseline(Path("cost.json"))


def test_a_huge_baseline_is_not_taken_for_its_start():
    Path("cost.json").write_text(RELEASED.read_text().ljust(1 << 24))
    os.truncate("cost.json", 1 << 32)
    with capped(64), pytest.raises(emutrace.EmutraceError, match="has over 16 MiB"):
        read_baseline(Path("cost.json"))


def test_a_baseline_saved_on_windows():
    Path("cost.json").write_text(RELEASED.read_text(), "utf-16", newline="\r\n")
    assert read_baseline(Path("cost.json")) == read_baseline(RELEASED)


def test_each_test_has_a_baseline_of_its_own():
    assert file_name_of("Costs::test_it[big-1.5]") == "Costs.test_it-big-1.5"
    odd = ["a<b", "a>b", "a-b", "x" * 300, "x" * 301]
    names = {file_name_of(f"test_it[{each}]") for each in odd}
    assert len(names) == len(odd) and max(map(len, names)) < 120


def test_the_pytest_fixture(costly):
    Path("test_cost.py").write_text(
        "import os\ndef test_it(emutrace_check):\n    emutrace_check(os.environ['P'], runs=1)\n"
    )

    def run(built, *options):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *options]
        environment = {**os.environ, "P": str(built)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert run(costly(), "--emutrace-update").returncode == 0
    assert Path("baselines/test_cost.test_it.json").exists()
    result = run(costly(4400))
    assert result.returncode == 1 and "Regression" in result.stdout and "growing" in result.stdout
