"""The test is the process outside the run."""

import ctypes
import mmap
import os
import subprocess
from pathlib import Path

import pytest

import emutrace
from tests.support import EMUTRACE, cli

IPC_PRIVATE = IPC_RMID = 0


@pytest.fixture
def check_reported(build):
    def check(arguments, write, lack):
        command = [*EMUTRACE, "record", "--no-export", build("process/peeks.c"), *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, text=True, **pipes) as process:
            assert process.stdout.readline() == "0\n"
            write()
            assert lack in process.stderr.readline()  # The program is still waiting.
            output, summary = process.communicate("\n")
        assert output == "1\n"
        assert lack in summary
        assert lack in "".join(emutrace.open("trace.emutrace").info(False)["losses"])
        done = cli("replay", "--no-export", "trace.emutrace")
        assert done.returncode == 125
        assert lack in done.stderr.splitlines()[-1]

    return check


def test_a_file_that_an_outsider_has_mapped_is_reported(check_reported):
    Path("board").write_bytes(b"\0")
    with Path("board").open("r+b") as file, mmap.mmap(file.fileno(), 1) as shared:
        check_reported(["board"], lambda: shared.write(b"\1"), f"writes to {Path.cwd()}/board")


def test_a_segment_that_an_outsider_has_attached_is_reported(check_reported):
    libc = ctypes.CDLL(None)
    libc.shmat.restype = ctypes.c_void_p
    segment = libc.shmget(IPC_PRIVATE, 1, 0o600)
    address = ctypes.c_void_p(libc.shmat(segment, None, 0))
    libc.shmctl(segment, IPC_RMID, None)
    lack = f"outside the run, writes to System V segment {segment}"
    check_reported(["-i", str(segment)], lambda: ctypes.memset(address, 1, 1), lack)
    libc.shmdt(address)


def test_a_write_to_an_old_file_is_reported(check_reported):
    Path("board").write_bytes(b"\0")
    os.utime("board", (0, 0))
    with Path("board").open("r+b", 0) as file, mmap.mmap(file.fileno(), 1):
        check_reported(["board"], lambda: file.write(b"\1"), f" to {Path.cwd()}/board")


def test_the_runs_own_processes_and_outside_readers_are_not_reported(build):
    Path("board").write_bytes(b"\0")
    script = f"exec 3<>board; sleep 0.1 | {build('process/peeks.c')} board"
    with Path("board").open("rb") as file, mmap.mmap(file.fileno(), 1, prot=mmap.PROT_READ):
        assert not emutrace.record(["sh", "-c", script], export=False).outcome.losses
