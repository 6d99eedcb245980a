"""Hunts in a VM for real races, and their bundles."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
import zipfile
from pathlib import Path
from subprocess import PIPE
from xml.etree import ElementTree

import pytest

import emutrace
from tests.support import CHECKOUT, EMUTRACE, cli
from tests.support.machines import system_qemu

TAKEN = {"name": "A", "size": 1, "value": None, "is_images": False}


@pytest.fixture(scope="module")
def race(example, tmp_path_factory):
    """The folder of a hunt for the race, whose program has gone since."""
    folder = tmp_path_factory.mktemp("race")
    shutil.copy(example("race"), folder)
    reports = ("--json", "--junit", "hunt.xml", "--markdown", "hunt.md")
    variables = {**os.environ, "PYTHONPATH": str(CHECKOUT)}
    done = cli("hunt", "--vm", "--seeds", "1:200", *reports, "./race", cwd=folder, env=variables)
    assert done.returncode == 1, done.stderr
    (folder / "race").unlink()
    (folder / "hunt.json").write_text(done.stdout)
    return folder


def test_the_race_is_found_with_a_passing_seed_beside_it(race):
    found = json.loads((race / "hunt.json").read_text())
    assert found["doubts"] == [] and found["failures"][0]["reason"] == "exit status 1"
    failing, passing = (
        emutrace.open(race / found[f"{n}_recording"]) for n in ("failing", "passing")
    )
    assert (failing.outcome.exit_status, passing.outcome.exit_status) == (1, 0)
    callers = (each.callers("snprintf") for each in (failing, passing))
    pays = [next(one.calls for one in each if one.name == "teller") for each in callers]
    assert pays == [61, 60]

    assert found["first_divergence"]["file"].endswith("race.c")

    suite = ElementTree.parse(race / "hunt.xml").find("testsuite")
    assert int(suite.get("tests")) == found["seeds_tried"] == len(suite)
    assert suite.find("testcase/failure").text == "balance: -100"
    assert "emutrace replay trace.bundle" in (race / "hunt.md").read_text()


def test_replay_needs_neither_the_files_nor_a_cache(race, tmp_path):
    variables = {**os.environ, "EMUTRACE_CACHE": str(tmp_path / "empty")}
    first = emutrace.open(race / "trace.emutrace").fingerprint
    for options in ((), ("--mem",)):
        done = cli("replay", *options, race / "trace.bundle", env=variables)
        assert (done.returncode, done.stdout) == (1, "balance: -100\n"), done.stderr
        again = emutrace.open("trace.emutrace")
        assert (again.fingerprint, again.has_accesses) == (first, bool(options))
        assert "teller" in [each.name for each in again.profile()]


def test_another_qemu_is_not_passed_off_as_the_same(race):
    done = cli("replay", "-q", "--qemu", system_qemu("aarch64", "11.1"), race / "trace.bundle")
    assert done.returncode == 125
    assert "NOT the bundle's run" in done.stderr and "this is 11.1" in done.stderr


def edited(bundle, change):
    with zipfile.ZipFile(bundle) as old, zipfile.ZipFile("edited.bundle", "w") as new:
        members = {name: old.read(name) for name in old.namelist()}
        manifest = json.loads(members["manifest.json"])
        change(manifest, members)
        for name, content in {**members, "manifest.json": json.dumps(manifest)}.items():
            new.writestr(name, content)
    return "edited.bundle"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda m, _: m["hardware"].update(cpu_model="max -netdev user,id=n"), "cpu_model"),
        (lambda m, _: m["hardware"].update(cpus="1,sockets=2"), "cpus"),
        (lambda m, _: m["hardware"].update(shift="3,rrfile=/tmp/x"), "shift"),
        (lambda m, _: m["hardware"].update(arch="../x86_64"), "unknown architecture"),
        (lambda m, _: m["digests"].update(kernel="../../../etc/passwd"), "kernel"),
        (
            lambda m, f: (m["digests"].update({"../x": "0" * 32}), f.update({"../x": b""})),
            "members",
        ),
        (lambda m, _: m["digests"].update(payload="0" * 32), "payload"),
        (lambda m, _: m.update(timeout=float("inf")), "timeout"),
        (lambda m, _: m.update(variables=[{**TAKEN, "size": 2**31}]), "variables"),
        (lambda m, _: m.update(variables=[{**TAKEN, "name": "A=\0"}]), "name"),
        (lambda m, _: m.update(format_version=99), "upgrade emutrace"),
        (lambda m, _: m.pop("hardware"), "hardware"),
        (lambda m, f: f.pop("initramfs"), "members"),
    ],
)
def test_a_bundle_is_only_data(race, change, said):
    with pytest.raises(emutrace.EmutraceError, match=said):
        emutrace.replay_bundle(edited(race / "trace.bundle", change))


def test_a_changed_expectation_is_a_divergence(race):
    bundle = edited(race / "trace.bundle", lambda m, _: m["expected"].update(fingerprint="0"))
    done = cli("replay", "-q", "--no-export", bundle)
    assert done.returncode == 125 and "its fingerprint changed" in done.stderr


def test_files_that_are_no_bundles(race):
    Path("cut").write_bytes((race / "trace.bundle").read_bytes()[:100_000])
    remedies = dict.fromkeys(("cut", "missing.bundle"), "`emutrace hunt` wrote")
    for name, remedy in {**remedies, ".": "name the .emutrace file"}.items():
        done = cli("replay", name)
        assert (done.returncode, len(done.stderr.splitlines())) == (125, 1)
        assert remedy in done.stderr


def test_a_bundle_is_read_as_a_recording(race):
    bundle = emutrace.open(race / "trace.bundle")
    assert (bundle.replayable, bundle.path) == (True, race / "trace.bundle")
    again = emutrace.open(race / "trace.emutrace").replay(export=False)
    assert bundle.fingerprint == again.fingerprint
    assert next(bundle.who_wrote("balance")).frames[-1].function == "pay"
    assert "once, to see" not in cli("stack", race / "trace.bundle").stderr  # The run is kept.


def test_gdb_goes_back_to_the_last_write(race):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [*EMUTRACE, "replay", "-q", "--no-export", "--gdb", port, race / "trace.bundle"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if "gdb" in line)
            steps = ("break race.c:42", "continue", "watch balance", "reverse-continue")
            steps += ("reverse-stepi", "frame", "p balance", "thread apply all bt", "kill")
            gdb = shlex.split(line.partition("ends it: ")[2])
            words = [word for step in steps for word in ("-ex", step)]
            done = subprocess.run(
                [*gdb, "-batch", *words], capture_output=True, text=True, timeout=250
            )
        finally:
            process.terminate()
    assert "balance -= AMOUNT" in done.stdout and "$1 = 0" in done.stdout
    assert done.stdout.count('"race"):\n#0') == 2  # Both threads have a stack.


def test_a_panic_fails_every_seed_and_guest_text_stays_text():
    script = r"printf '\033[2J</failure>```\n'; sleep 1; echo c >/proc/sysrq-trigger"
    reports = ("--junit", "hunt.xml", "--markdown", "hunt.md", "--no-export", "--vm")
    done = cli("hunt", "--arch", "aarch64", "--all", "--seeds", "3:3", *reports, "sh", "-c", script)
    assert done.returncode == 1 and "kernel panic: sysrq" in done.stdout and "100.0%" in done.stdout
    assert "\x1b" not in done.stdout + Path("hunt.md").read_text()
    assert "````\n" in Path("hunt.md").read_text()
    assert ElementTree.parse("hunt.xml").find("testsuite/testcase/failure") is not None
    assert cli("replay", "-q", "--no-export", "trace.bundle").stderr.count("NOT") == 0


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--seeds", "9:1"), "at least one seed"),
        (("--seeds", "many"), "not a range"),
        (("--jobs", "0"), "--jobs takes"),
        (("--junit", "missing/hunt.xml"), "cannot write"),
        (("--scheduler", "somewhere"), "correct --scheduler"),
    ],
)
def test_bad_input(options, said):
    done = cli("hunt", *options, "true")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1) and said in done.stderr


def test_a_hang_is_found_after_the_program_has_signalled_its_group():
    script = 'trap "" TERM; kill 0; killall cat; echo alive; sleep 1000'
    found = emutrace.hunt(["sh", "-c", script], arch="aarch64", seeds=range(3, 4), timeout=1)
    assert found.in_vm  # The host has no such shell.
    assert emutrace.replay_bundle(found.bundle, export=False).result.recording.outcome.timed_out
    (seen,) = (each.behaviour for each in found.failures)
    assert (seen.outcome.timed_out, seen.stdout) == (True, "alive\n")


def test_a_wait_fares_the_same_under_every_clock():
    found = emutrace.hunt(["sleep", "14"], arch="aarch64", seeds=range(1, 4), timeout=2)
    assert (len(found.trials), found.failures) == (3, [])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_hunt_reports_the_seeds_that_it_tried(ending):
    options = ("--all", "-j", "1", "--seeds", "3:9999", "--junit", "hunt.xml")
    command = [*EMUTRACE, "hunt", *options, "false"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as process:
        assert any("seed 3" in line for line in process.stderr)
        process.send_signal(ending)
        told, _ = process.communicate()
    suite = ElementTree.parse("hunt.xml").find("testsuite")
    tried = len(suite.findall("testcase/failure"))
    assert process.returncode == 130 and told.startswith(f"{tried} of {tried} seed") and tried
    assert "interrupted" in suite.find("system-err").text


def test_an_interrupt_while_tracing_writes_no_bundle():
    script = "i=0; while [ $((i += 1)) -lt 20000 ]; do :; done; exit 3"
    command = [*EMUTRACE, "hunt", "--arch", "aarch64", "--seeds", "3:3", "sh", "-c", script]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not Path("trace.emutrace").exists():  # The traced run has begun.
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and not Path("trace.bundle").exists()
