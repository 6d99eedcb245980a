"""`emutrace vm` as a user meets it: streams, statuses, crashes, panics, hangs and bad input."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

import emutrace
from emutrace.format.reader import RecordingReader
from tests.support import EMUTRACE, MAIN_ARCHES, cli
from tests.support.machines import in_order, kernel_image

NAME = r"\] +(\w+)[\w.]*\+0x"  # In the kernel's own backtrace.
ARM = ("vm", "--arch", "aarch64")


def test_streams_status_and_files_come_back_apart_from_the_console(tmp_path):
    Path("my data").write_bytes(bytes(range(256)) * 4000)
    script = 'cat "my data" -; echo "$WORD" >/dev/stderr; echo log >/dev/console; sleep 99 & exit 7'
    options = ("-q", "--stdin=-", "--copy", "my data", "-e", "WORD=it's é", "--console=console.txt")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    variables = {**os.environ, "TMPDIR": str(scratch)}
    done = cli(*ARM, *options, "sh", "-c", script, input=b"in", text=False, env=variables)
    assert (done.returncode, done.stdout) == (7, Path("my data").read_bytes() + b"in")
    assert done.stderr.decode().splitlines()[-1] == "it's é"
    assert "log" in Path("console.txt").read_text().split()
    assert "log" in cli("info", "--console", "trace.emutrace").stdout.split()
    assert list(scratch.iterdir()) == []


def test_a_second_run_skips_the_boot_and_behaves_the_same(tmp_path, monkeypatch):
    arguments = (
        *ARM,
        "--append",
        f"unique={os.urandom(8).hex()}",
        "sh",
        "-c",
        "date; head -c9 /dev/urandom | md5sum",
    )
    cold, warm = (cli(arguments[0], "-o", name, *arguments[1:]) for name in ("cold", "warm"))
    assert ("booting" in cold.stderr, "booting" in warm.stderr) == (True, False)
    assert cold.stdout == warm.stdout and "2020" in cold.stdout
    assert emutrace.open("cold.emutrace").fingerprint == emutrace.open("warm.emutrace").fingerprint


def test_run_with_system_is_vm():
    assert "-icount" in cli("run", "--smp", "1", "--system", "--dry-run", "true").stdout
    assert "-icount" not in cli("run", "--dry-run", "true", "--system").stdout


def test_a_crash_shows_the_programs_stack(build):
    done = cli("vm", build("process/crash.c", "aarch64", "-O1"), "segv")
    assert done.returncode == 128 + signal.SIGSEGV
    assert "was killed by SIGSEGV" in done.stderr
    innermost = next(line for line in done.stderr.splitlines() if "#0" in line)
    assert "crash.c:" in innermost


@pytest.mark.parametrize("guest", ["x86_64", "aarch64"])
def test_a_panic_shows_each_cpus_stack(vm, guest):
    script = "echo c >/proc/sysrq-trigger"
    recording = vm(guest, "sh", "-c", script, qemu="11.1", smp=2)
    assert recording.outcome.panic == "sysrq triggered crash"
    on_cpus = [stack for stack in recording.stacks() if stack.cpu is not None]
    assert [stack.cpu for stack in on_cpus] == [0, 1]
    (ours,) = ([f.function for f in s.frames] for s in on_cpus if s.syscall == "write")
    assert ours[-3:] == ["__handle_sysrq", "sysrq_handle_crash", "panic"]
    callers = ours[ours.index("sys_write") + 1 : -2]  # It misnames calls that never return.
    assert in_order(reversed(callers), re.findall(NAME, recording.console))


def test_a_panic_is_emutraces_status():
    done = cli(*ARM, "sh", "-c", "echo c >/proc/sysrq-trigger")
    assert done.returncode == 125
    assert "kernel panic: sysrq triggered crash" in done.stderr and "CPU 0" in done.stderr


def test_a_hang_shows_who_waits_where():
    done = cli(
        *ARM, "--seed", "3", "--timeout", "1", "--no-export", "sh", "-c", "mkfifo f; read x <f"
    )
    assert done.returncode == 124
    assert "wait_for_partner" in done.stderr


def test_a_timeout_shows_each_cpu():
    cli(*ARM, "true")  # The timeout would also bound a boot.
    done = cli(*ARM, "--timeout", "8", "--last", "1M", "sh", "-c", "while :; do :; done")
    assert done.returncode == 124 and "CPU 0" in done.stderr


def started(*options):
    command = [*EMUTRACE, *ARM, *options, "sh", "-c", "echo up; while :; do :; done"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "up\n"
    return process


def test_an_interrupt_keeps_the_recording():
    process = started("--no-export")
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 130 and emutrace.open("trace.emutrace").complete


def test_ctl_steers_a_running_guest():
    process = started("--paused", "--last", "1M")
    with process:
        try:
            assert cli("ctl", "status").stdout == "tracing is off; 0 instructions so far\n"
            assert "so this one writes trace-2.*" in cli(*ARM, "true").stderr
            for verb in ("start", "stop", "start"):
                state = json.loads(cli("ctl", "--json", verb).stdout)
                assert (state["tracing"], state["guest_running"]) == (verb == "start", True)
            assert "trace.1.pftrace" in cli("ctl", "snapshot").stdout
        finally:
            process.terminate()
    for name in ("trace.1.emutrace", "trace.emutrace"):
        recording = emutrace.open(name)
        assert recording.complete and recording.overview.instructions >= 1_000_000
        assert recording.stacks()[0].frames[0].function == "(untraced callers)"
    assert "no `emutrace vm`" in cli("ctl", "status").stderr


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--arch", "x86_64", "--kernel", "ARM", "true"), "is for aarch64, not x86_64"),
        (("--kernel", "ARM", "/usr/bin/ls"), "is for aarch64, and /usr/bin/ls for x86_64"),
        (("--kernel", "/etc/passwd", "true"), "/etc/passwd"),
        (("--kernel", "missing", "true"), "missing"),
        (("--arch", "s390x", "true"), "there is no VM for s390x"),
        (("--smp", "0", "true"), "--smp takes"),
        (("--memory", "lots", "true"), "not a size"),
        (("--initrd", "missing", "true"), "correct --initrd"),
        (("--stdin", "missing", "true"), "correct --stdin"),
        (("--append", "a\nb", "true"), "--append takes one line"),
        (("--module", "nosuch", "true"), "nosuch is not among the kernel's"),
        (("-e", "a b=c", "true"), "is not the name of a variable"),
    ],
)
def test_bad_input(options, said):
    done = cli("vm", *(kernel_image("aarch64") if each == "ARM" else each for each in options))
    assert (done.returncode, len(done.stderr.splitlines())) == (125, 1) and said in done.stderr


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_a_kernel_that_is_cut_short_is_refused_at_once(guest):
    whole = kernel_image(guest).read_bytes()
    for size in (len(whole) // 2, len(whole) - 8192):
        Path("cut").write_bytes(whole[:size])
        with pytest.raises(emutrace.EmutraceError, match="cut is cut short"):
            emutrace.vm("true", kernel="cut")
    Path("cut").unlink()


def test_a_closed_stdout_is_told():
    command = ["sh", "-c", '"$@" >&-', "sh", *EMUTRACE, *ARM, "true"]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 125 and "stdout is closed" in done.stderr


def test_bytes_that_are_no_text_are_shown_as_the_guest_has_them():
    recording = emutrace.vm(["true", os.fsdecode(b"\xff")], arch="aarch64", export=False)
    assert RecordingReader(recording.path).head["command"] == ["true", "\\xff"]
    assert "\\xff" in [each.command[-1] for each in recording.overview.processes if each.command]


@pytest.mark.parametrize(
    ("options", "said", "shown"),
    [
        (("--append", "rdinit=/missing"), "panicked while booting", "Kernel panic"),
        (("--append", "rdinit=/bin/sh loglevel=7", "--timeout", "3"), "did not boot in 3 s", ""),
        (("--initrd", __file__), "give --initrd a cpio archive", "Kernel panic"),
        (("--cpu", "z80"), "failed (1)", "z80"),
    ],
)
def test_a_guest_that_never_boots(options, said, shown):
    done = cli(*ARM, *options, "true")
    _, message, *last_lines = done.stderr.splitlines()
    assert done.returncode == 125 and said in message
    assert shown in "".join(last_lines) and not Path("trace.emutrace").exists()


def test_an_initrd_of_the_users(tmp_path):
    Path("note").write_text("mine\n")
    subprocess.run("echo note | cpio -o -H newc --quiet | gzip >initrd", shell=True, check=True)
    assert cli(*ARM, "--initrd", "initrd", "cat", "/note").stdout == "mine\n"


def test_a_reader_that_leaves_ends_the_run():
    command = [*EMUTRACE, *ARM, "--no-export", "yes"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == b"y\n"
        process.stdout.close()
    assert process.returncode == 128 + signal.SIGPIPE


def test_a_reader_that_stalls_does_not_hold_off_a_signal():
    command = [*EMUTRACE, *ARM, "--no-export", "yes"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == b"y\n"
        process.terminate()
        assert process.wait(200) == 128 + signal.SIGTERM
