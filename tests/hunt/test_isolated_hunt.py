"""Hunts with isolated trials, and their bundles. All secrets here are made up."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

import emutrace
from emutrace.hunt import hunt as hunting
from emutrace.hunt import isolated
from emutrace.hunt.options import HuntOptions
from emutrace.user.isolation.runs import NoIsolation
from tests.support import cli


def test_a_race_is_found_and_its_bundle_needs_no_file(example):
    shutil.copy(example("race"), "race")
    reports = ("--json", "--junit", "hunt.xml", "--markdown", "hunt.md")
    done = cli("hunt", "--seeds", "1:200", *reports, "./race")
    found = json.loads(done.stdout)
    assert (done.returncode, found["in_vm"], found["doubts"]) == (1, False, [])
    assert emutrace.open(found["passing_recording"]).outcome.exit_status == 0
    assert ElementTree.parse("hunt.xml").find("*/testcase/failure").text.startswith("balance: -")
    assert "emutrace replay trace.bundle" in Path("hunt.md").read_text()
    assert str(Path("race").resolve()) in [each["path"] for each in found["bundled"]["files"]]

    Path("race").unlink()
    again = cli("replay", "-q", "--no-export", "trace.bundle")
    assert again.returncode == 1 and again.stdout.startswith("balance: -")
    assert next(emutrace.open("trace.bundle").who_wrote("balance")).frames[-1].function == "pay"


def test_a_lost_wakeup_is_a_deadlock(example):
    done = cli("hunt", "--seeds", "1:200", "--no-export", example("lost_wakeup"))
    assert done.returncode == 1
    assert "fails: deadlock" in done.stdout and "await_job at" in done.stdout
    again = emutrace.replay_bundle("trace.bundle", output="again", export=False)
    assert (again.differences, again.result.recording.outcome.deadlocked) == ([], True)


def test_no_seed_fails_a_correct_program(build):
    program = build("schedule/races.c", "x86_64", "-O1", "-static", "-pthread")
    done = cli("hunt", "--seeds", "1:40", program, "correct")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "0 of 40 seeds failed (0.0%)")
    assert not list(Path().iterdir())


def test_a_bundle_lists_what_was_read_and_lacks_secrets(monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".gitignore").write_text("ignored\n")
    for name in ("private", "ignored", "untouched"):
        Path(name).write_text(f"made-up-{name}\n")
        Path(name).chmod(0o600 if name == "private" else 0o644)
    script = 'read a <private; read b <ignored; read c; echo "$b $c $TOKEN"; exit 3'
    words = ("--seeds", "1", "--no-export", "--json", "--junit", "hunt.xml", "-e", "TOKEN", "-e")
    with_token = {**os.environ, "TOKEN": "made-up-token"}
    done = cli("hunt", *words, "MODE=on", "sh", "-c", script, env=with_token, input="piped\n")
    bundled = json.loads(done.stdout)["bundled"]
    files = {Path(each["path"]).name: each for each in bundled["files"]}
    assert files["private"]["private"] and files["ignored"]["git_ignored"]
    assert "stdin" in files and "untouched" not in files
    assert (bundled["variables"], bundled["variables_left_out"]) == (["MODE"], ["TOKEN"])
    assert "made-up-token" not in done.stdout + done.stderr + Path("hunt.xml").read_text()
    assert Path("trace.bundle").stat().st_mode & 0o777 == 0o600

    monkeypatch.setenv("TOKEN", "made-up-token")
    again = emutrace.replay_bundle("trace.bundle", export=False)
    assert again.result.behaviour.stdout == "made-up-ignored piped made-up-token\n"
    assert again.taken_variables == ("TOKEN",)


def test_a_host_without_isolation_gets_a_vm_and_is_told(monkeypatch):
    def refuse(*_):
        raise NoIsolation("made up")

    def boot(*_):
        raise emutrace.EmutraceError("booting")

    monkeypatch.setattr(isolated, "Isolation", refuse)
    monkeypatch.setattr(hunting, "MachineHunt", boot)
    said = []
    with pytest.raises(emutrace.EmutraceError, match="booting"):
        hunting.hunt(HuntOptions("true"), said.append)
    assert "in a VM" in said[0] and "made up" in said[0]
