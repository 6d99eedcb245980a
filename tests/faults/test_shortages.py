"""Too little disk or shared memory."""

import os
import resource
from pathlib import Path

import pytest

import emutrace
from tests.support import calls, cli
from tests.support.faults import files, privately

FULL_DISK = "mkdir disk; mount -t tmpfs -o size=4k none disk; head -c 4096 /dev/zero >disk/all; "


def limit_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))


@pytest.mark.parametrize("options", [(), ("--last", "1k")])
def test_the_recording_fills_the_disk(patient, options):
    done = cli("run", *options, patient, input="", preexec_fn=limit_files)
    assert (done.returncode, done.stdout) == (125, "ready\ndone\n")
    assert (
        done.stderr == "emutrace: cannot write trace.emutrace (File too large): free some space\n"
    )
    assert files() == ["trace.emutrace"]
    assert not emutrace.open("trace.emutrace").complete


def test_the_timeout_outlasts_a_full_disk(patient):
    never_ends, held_open = os.pipe()
    done = cli("run", "--timeout", "2.5", patient, stdin=never_ends, preexec_fn=limit_files)
    os.close(never_ends), os.close(held_open)
    assert done.returncode == 125 and "done" not in done.stdout


def test_a_full_disk_starts_nothing(build):
    Path("trace.emutrace").symlink_to("/dev/full")
    done = cli("run", build("fib.c"))
    assert (done.returncode, done.stdout) == (125, "")
    assert "No space left" in done.stderr


def test_no_room_for_the_export_costs_neither_the_recording_nor_the_earlier_export(build):
    Path("trace.pftrace").symlink_to("disk/all")
    script = FULL_DISK + '"$@" || echo $?; ls -A disk; wc -c <disk/all.old'
    done = privately(script, "run", build("fib.c"))
    assert done.stdout == "610\n125\nall.old\n4096\n"
    assert "cannot write trace.pftrace (No space left on device)" in done.stderr
    recording = emutrace.open("trace.emutrace")
    assert recording.complete and calls(recording)["fib"] == 1973


def test_a_full_cache_only_costs_time(build):
    script = FULL_DISK + 'EMUTRACE_CACHE=disk "$@"; find disk -type f'
    done = privately(script, "run", "-q", build("fib.c"))
    assert (done.stdout, done.stderr) == ("610\ndisk/all\n", "")


def test_a_fetch_into_a_full_cache(monkeypatch):
    monkeypatch.setenv("EMUTRACE_CACHE", "disk")
    script = FULL_DISK + '"$@" || echo $?; find disk -mindepth 1 ! -name "*-lock"'
    done = privately(script, "fetch", "sysroot", "--arch", "riscv64")
    assert done.stdout == "2\ndisk/all\n" and "with free space" in done.stderr


@pytest.mark.usefixtures("guests_are_fetched")
def test_a_machines_output_fills_the_temporary_folder():
    assert cli("vm", "--arch", "aarch64", "--no-export", "true").returncode == 0  # The snapshot.
    script = 'mkdir disk; mount -t tmpfs -o size=2m none disk; TMPDIR=disk "$@" >/dev/null'
    done = privately(script, "vm", "--arch", "aarch64", "--no-export", "cat", "/dev/zero")
    assert done.returncode == 125 and "no room for the guest's output" in done.stderr
    assert emutrace.open("trace.emutrace").overview.instructions


def test_the_small_dev_shm_of_docker_is_not_used(build):
    script = 'mount -t tmpfs -o size=64m,ro none /dev/shm; "$@"; tail -n +2 /proc/sysvipc/shm'
    done = privately(script, "run", "-q", "--mem", "sh", "-c", build("fib.c"))
    assert (done.returncode, done.stdout, done.stderr) == (0, "610\n", "")


@pytest.mark.parametrize(
    ("limit", "value", "status", "output", "said"),
    [
        ("shmmax", 32 << 20, 125, "", "kernel.shmmax"),
        ("shmmni", 1, 0, "610\n", ""),
    ],
)
def test_small_system_v_limits(build, limit, value, status, output, said):
    script = f'echo {value} >/proc/sys/kernel/{limit}; "$@"'
    done = privately(script, "run", "-q", "sh", "-c", build("fib.c"))
    assert (done.returncode, done.stdout) == (status, output)
    assert said in done.stderr and bool(said) == bool(done.stderr)
