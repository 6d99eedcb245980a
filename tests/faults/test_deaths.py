"""Whoever is killed or stopped, and whenever: what was recorded stays, and nothing else does."""

import os
import random
import signal
import time
from pathlib import Path

import pytest

import emutrace
from tests.support import calls
from tests.support.faults import (
    cache_with_downloads,
    eventually,
    files,
    qemu_of,
    segments_made_by,
    started,
)

SPINNING_VM = ("vm", "--arch", "aarch64", "sh", "-c", "echo ready; while :; do :; done")
ENDLESS_BOOT = "rdinit=/none root=/dev/sda rootwait"


def ticks():
    return calls(emutrace.open("trace.emutrace"))["tick"]


def wait_at_random(seed, most):
    time.sleep(random.Random(seed).uniform(0, most))


def status_of(pid):
    """Give the fields from its state on; those of a dead process once it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return ["Z"]


def stands_still(pid):
    user_time = status_of(pid)[11]
    time.sleep(0.3)
    return status_of(pid)[11] == user_time


def test_a_killed_controller_leaves_the_stack(patient):
    with started("run", patient) as process:
        assert eventually(lambda: ticks() == 1000)
        assert segments_made_by(process.pid)
        process.kill()
        assert process.communicate()[0] == "ready\ndone\n"
    recording = emutrace.open("trace.emutrace")
    assert not recording.complete
    assert "main" in [frame.function for frame in recording.stacks()[0].frames]


@pytest.mark.parametrize("is_killed", [True, False])
def test_the_window_of_last_reaches_the_disk_while_the_program_runs(patient, is_killed):
    with started("run", "--no-export", "--last", "100k", patient) as process:
        assert eventually(lambda: ticks() == 1000)
        if is_killed:
            process.kill()
        process.communicate()
    assert files() == ["trace.emutrace"]
    assert emutrace.open("trace.emutrace").complete != is_killed
    assert ticks() == 1000 if is_killed else ticks() > 1000


@pytest.mark.parametrize("seed", range(5))
def test_the_controller_is_killed(build, seed):
    with started("run", build("faults/busy.c", "x86_64", "-O1")) as process:
        assert process.stdout.readline() == "ready\n"
        wait_at_random(seed, 1.5)
        before = "trace.emutrace" in files() and Path("trace.emutrace").read_bytes()
        process.kill()
        assert process.communicate() == ("done\n", "")
    if before:
        assert files() == ["rounds", "trace.emutrace"]
        assert Path("trace.emutrace").read_bytes().startswith(before)
        recording = emutrace.open("trace.emutrace")
        assert not recording.complete and not recording.overview.guessed_frames


@pytest.mark.parametrize("seed", range(3))
def test_qemu_is_killed(build, seed):
    with started("run", "--no-export", build("faults/busy.c", "x86_64", "-O1")) as process:
        assert process.stdout.readline() == "ready\n"
        wait_at_random(seed, 0.3)
        os.kill(qemu_of(process), signal.SIGKILL)
        process.communicate()
    recording = emutrace.open("trace.emutrace")
    assert process.returncode == 137 and recording.complete and not recording.outcome.losses
    rounds = Path("rounds").stat().st_size  # The guest adds a byte after each.
    assert calls(recording).get("one_round", 0) - rounds in (0, 1)


@pytest.mark.usefixtures("guests_are_fetched")
class TestMachine:
    def test_the_controller_is_killed(self):
        with started(*SPINNING_VM) as process:
            assert process.stdout.readline() == "ready\n"
            assert eventually(lambda: emutrace.open("trace.emutrace").overview.instructions)
            wait_at_random(1, 0.5)
            process.kill()
        recording = emutrace.open("trace.emutrace")
        assert files() == ["trace.emutrace"]
        assert not recording.complete and recording.overview.instructions

    def test_qemu_is_killed(self):
        with started("vm", "--no-export", *SPINNING_VM[1:]) as process:
            assert process.stdout.readline() == "ready\n"
            wait_at_random(1, 0.5)
            os.kill(qemu_of(process), signal.SIGKILL)
            assert "was killed by SIGKILL" in process.communicate()[1]
        recording = emutrace.open("trace.emutrace")
        assert process.returncode == 125 and recording.outcome.exit_status is None
        assert recording.outcome.losses and recording.overview.instructions > 500_000

    def test_a_stalled_drain_makes_the_guest_wait(self):
        counting = "while :; do echo $((i += 1)); done"
        with started("vm", "--no-export", *SPINNING_VM[1:-1], counting) as process:
            assert process.stdout.readline() == "1\n"
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            assert eventually(lambda: stands_still(qemu_of(process)))
            process.send_signal(signal.SIGCONT)
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            lines = 1 + process.stdout.read().count("\n")
            process.wait()
        recording = emutrace.open("trace.emutrace")
        assert process.returncode == 130 and recording.complete
        assert not recording.outcome.losses and not recording.overview.guessed_frames
        writes = list(recording.syscalls("write"))
        (shell,) = (each.pid for each in recording.overview.processes if counting in each.command)
        numbers = [int(call.text.split('"')[1][:-2]) for call in writes if call.pid == shell]
        assert numbers == list(range(1, len(numbers) + 1)) and len(numbers) >= lines

    @pytest.mark.parametrize("victim", ["controller", "qemu"])
    def test_a_kill_during_the_boot_leaves_nothing(self, tmp_path_factory, monkeypatch, victim):
        cache = cache_with_downloads(tmp_path_factory.mktemp("cache"))
        monkeypatch.setenv("EMUTRACE_CACHE", str(cache))
        with started("vm", "--arch", "aarch64", "--append", ENDLESS_BOOT, "true") as process:
            assert "booting" in process.stderr.readline()
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            assert eventually(children.read_text)
            qemu = qemu_of(process)
            wait_at_random(1, 5)
            os.kill(qemu if victim == "qemu" else process.pid, signal.SIGKILL)
            said = process.communicate()[1]
        assert eventually(lambda: status_of(qemu)[0] == "Z")
        if victim == "qemu":
            assert process.returncode == 125 and "was killed by SIGKILL" in said
        assert files() == []
        assert [name for name in files(cache / "snapshots") if not name.endswith("-lock")] == []


def test_a_stalled_drain_makes_the_guest_wait(patient):
    with started("run", "--no-export", patient) as process:
        assert process.stdout.readline() == "ready\n"
        waits_in = Path(f"/proc/{qemu_of(process)}/wchan")
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.stdin.close()
        assert eventually(lambda: "futex" in waits_in.read_text())
        time.sleep(0.3)  # It looks whether the controller lives every 0.1 s.
        process.send_signal(signal.SIGCONT)
        assert process.wait() == 0
    assert emutrace.open("trace.emutrace").complete and ticks() == 5_001_000


def test_a_snapshot_is_safe_on_disk_while_the_program_goes_on(patient):
    with started("run", "--last", "100k", "--stop-at", "write", patient):
        assert eventually(lambda: ticks() == 1000)


@pytest.mark.parametrize("module", ["click", "numpy"])
def test_ctrl_c_while_starting(module, monkeypatch):
    """A stand-in for the module says when it is being imported, and waits. Python would miss a
    signal that came just before one long wait."""
    Path("slow").mkdir()
    Path(f"slow/{module}.py").write_text(
        "import time; print('importing', flush=True)\nwhile True: time.sleep(0.01)"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path("slow").absolute()), prepend=os.pathsep)
    with started("run", "true") as process:
        assert process.stdout.readline() == "importing\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert "Traceback" not in process.stderr.read()
