"""Data races and lock cycles, in programs that are known to have them or not."""

import json
import os
import subprocess

import pytest

import emutrace
from emutrace import arch
from tests.support import CHECKOUT, PROGRAMS, cli

GUESTS = [each.name for each in arch.ALL]


def recorded(*command, seed=2):
    recording = emutrace.record(command, seed=seed, export=False, timeout=120)
    assert recording.outcome.exit_status == 0
    return recording


def certainties(report):
    return {(each.symbol or "").partition("+")[0]: each.certain for each in report.races[::-1]}


def line_in(frames, function):
    (frame,) = (each for each in frames if each.function == function)
    return (PROGRAMS / frame.file).read_text().splitlines()[frame.line - 1].strip()


@pytest.fixture
def program(build):
    return lambda name, guest="x86_64", *flags: build(f"races/{name}", guest, "-O1", *flags)


@pytest.mark.parametrize("guest", GUESTS)
def test_a_run_that_passed_shows_its_races_and_its_cycle(program, guest):
    report = recorded(program("faulty.c", guest, "-static")).races()
    assert certainties(report) == {"name": True, "total": True, "last": False}
    (race,) = (each for each in report.races if each.symbol == "total")
    early, late = race.accesses
    assert early.time < late.time
    assert early.tid != late.tid
    assert [line_in(each.frames, "work") for each in race.accesses] == ["total++;"] * 2
    (cycle,) = report.lock_cycles
    assert {(x.holding.lock, x.lock) for x in cycle} == {("first", "second"), ("second", "first")}
    assert {each.tid for each in cycle} == {early.tid, late.tid}
    for each in cycle:
        assert line_in(each.holding.frames, "transfer") == "pthread_mutex_lock(from);"
        assert line_in(each.frames, "transfer") == "pthread_mutex_lock(to);"


@pytest.mark.parametrize("flags", [(), ("-static",)])
@pytest.mark.parametrize("guest", GUESTS)
def test_a_correct_program_shows_nothing(program, guest, flags):
    report = recorded(program("correct.c", guest, *flags), seed=GUESTS.index(guest)).races()
    assert (report.races, report.lock_cycles, report.gaps) == ((), (), ())


def test_a_missing_barrier_is_certain_where_instructions_show_barriers(program):
    found = certainties(recorded(program("message.c", "aarch64")).races())
    assert found == {"by_nothing": True, "relaxed": False}


@pytest.mark.parametrize("guest", ["riscv64", "arm"])
def test_fences_order_plain_accesses(program, guest):
    found = certainties(recorded(program("message.c", guest)).races())
    assert "by_nothing" in found
    assert found.keys() <= {"by_nothing", "relaxed"}


@pytest.mark.parametrize("guest", ["x86_64", "s390x"])
def test_a_plain_store_may_be_a_release(program, guest):
    found = certainties(recorded(program("message.c", guest)).races())
    assert found["released"] is found["by_release"] is found["by_nothing"] is False


@pytest.mark.parametrize("suffix", ["cc", "go", "rs"])
def test_other_languages(program, suffix):
    source, built = PROGRAMS / f"races/workers.{suffix}", "./workers"
    if suffix == "cc":
        built = program(source.name)
    else:
        command = {"go": ["go", "build"], "rs": ["rustc", "-g", "-O", "--edition=2021"]}[suffix]
        subprocess.run([*command, source], env={**os.environ, "CGO_ENABLED": "0"}, check=True)
    seed = None if suffix == "go" else 2  # Its threads spin, which may take long under a seed.
    report = recorded(built, seed=seed).races()
    assert not any(each.certain for each in report.races)
    assert not report.lock_cycles
    report = recorded(built, "careless", seed=seed).races()
    (symbol,) = {each.symbol for each in report.races if each.certain}
    assert "careless" in symbol.lower()


def test_the_kernels_atomics_order_threads_on_old_arm(program):
    assert not recorded(program("old_arm.c", "arm", "-static")).races().races


def test_a_deadlock_is_a_cycle(program):
    stuck = emutrace.record([program("stuck.c")], seed=1, export=False, timeout=120)
    (cycle,) = stuck.races().lock_cycles
    assert {(x.holding.lock, x.holding.shared) for x in cycle} == {
        ("mutex", False),
        ("table", True),
    }


def test_the_command(program):
    path = recorded(program("faulty.c")).path
    text, as_json = cli("races", path), cli("races", path, "--json")
    assert text.returncode == as_json.returncode == 1
    assert text.stdout.count("data race on total (0x") == 1
    assert "2 data races, 1 possible race, 1 lock cycle\n" in text.stdout
    found = json.loads(as_json.stdout)
    (race,) = (each for each in found["races"] if each["symbol"] == "total")
    assert race["certain"] is True
    assert f"({race['address']})" in text.stdout
    assert [(x["store"], x["frames"][-1]["function"]) for x in race["accesses"]] == [
        (True, "work")
    ] * 2
    (cycle,) = found["lock_cycles"]
    assert [(x["lock"], x["frames"][-2]["function"]) for x in cycle] == [
        ("second", "transfer"),
        ("first", "transfer"),
    ]
    clean = cli("races", recorded(program("correct.c")).path)
    assert (clean.returncode, clean.stdout) == (0, "no data race and no lock cycle\n")


def test_a_stripped_static_program_has_no_certain_race(program):
    report = recorded(program("message.c", "aarch64", "-static", "-s")).races()
    assert report.races
    assert not any(each.certain for each in report.races)
    assert "no symbols" in report.gaps[0]


def test_only_a_replayable_recording_will_do():
    refused = cli("races", emutrace.run(["true"], export=False).path)
    assert refused.returncode == 2
    assert "make it with `emutrace record true`" in refused.stderr


def test_a_machine_is_refused():
    with pytest.raises(emutrace.EmutraceError, match="is a whole machine's"):
        emutrace.open(CHECKOUT / "tests/released/version-1/firmware.emutrace").races()
