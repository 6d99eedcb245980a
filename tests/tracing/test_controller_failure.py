"""Whatever befalls the controller, the guest finishes and nothing is left behind."""

import resource
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

import emutrace
from tests.support import EMUTRACE, calls, cli


def eventually(condition):
    for _ in range(600):
        with suppress(emutrace.EmutraceError, KeyError):
            if condition():
                return True
        time.sleep(0.05)
    return False


def segments_made_by(pid):
    rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
    return [row for row in rows if row[4] == str(pid)]


def test_killed(build, tmp_path):
    command = [*EMUTRACE, "run", build("process/until_input_ends.c")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert eventually(lambda: calls(emutrace.open("trace.emutrace"))["tick"] == 1000)
        assert segments_made_by(process.pid)
        process.kill()
        assert process.communicate()[0] == b"ready\ndone\n"
    assert eventually(lambda: not segments_made_by(process.pid))
    assert [each.name for each in tmp_path.iterdir()] == ["trace.emutrace"]
    recording = emutrace.open("trace.emutrace")
    assert not recording.complete
    assert "main" in [frame.function for frame in recording.stacks()[0].frames]


@pytest.mark.parametrize("options", [(), ("--last", "1k")])
def test_disk_fills_up(build, tmp_path, options):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    program = build("process/until_input_ends.c")
    done = cli("run", *options, program, input="", preexec_fn=small_disk)
    assert (done.returncode, done.stdout) == (125, "ready\ndone\n")
    assert (
        done.stderr == "emutrace: cannot write trace.emutrace (File too large): free some space\n"
    )
    assert [each.name for each in tmp_path.iterdir()] == ["trace.emutrace"]
    assert not emutrace.open("trace.emutrace").complete


def test_full_disk_starts_nothing(build):
    Path("trace.emutrace").symlink_to("/dev/full")
    done = cli("run", build("fib.c"))
    assert (done.returncode, done.stdout) == (125, "")
    assert "No space left" in done.stderr


def test_guest_deletes_the_recording():
    recording = emutrace.run(["sh", "-c", "until rm trace.emutrace; do :; done"])
    assert recording.complete and "rm" in {each.module for each in recording.profile()}


def test_a_snapshot_is_safe_on_disk_while_the_program_goes_on(build):
    program = build("process/until_input_ends.c")
    command = [*EMUTRACE, "run", "--last", "100k", "--stop-at", "write", program]
    with subprocess.Popen(command, stdin=subprocess.PIPE):
        assert eventually(lambda: calls(emutrace.open("trace.emutrace"))["tick"] == 1000)
