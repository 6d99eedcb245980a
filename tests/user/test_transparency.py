"""The guest can't tell: it inherits, and ends with, what it would natively."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

import emutrace
from tests.support import EMUTRACE, MAIN_ARCHES, MORE_ARCHES

RUN = (*EMUTRACE, "run", "-q", "--no-export")


def observe(command, **options):
    done = subprocess.run(command, input=b"in\0put\xff", capture_output=True, **options)
    return done.returncode, done.stdout, done.stderr


def unusual_signals():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM, signal.SIGCHLD])
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, *MORE_ARCHES])
def test_inherits_what_it_would(build, guest):
    command = [build("process/mirror.c", guest, "-static"), "", "a b", "--help", "-o", b"\xff,"]
    names = ("PATH", "PYTHONPATH")
    environment = {"Z": "1,2=3", "EMPTY": "", "RAW": "\udcff", **{n: os.environ[n] for n in names}}
    with Path(os.devnull).open() as extra:
        options = {"env": environment, "pass_fds": [extra.fileno()], "preexec_fn": unusual_signals}
        expected = observe(command, executable=build("process/mirror.c"), **options)
        assert observe([*RUN, *command], **options) == expected
    assert expected[0] == 7 and b"blocked 10\n" in expected[1] and b"ignored 1\n" in expected[1]


def test_inherits_what_it_would_on_new_qemu(build, new_qemu):
    program = build("process/mirror.c", "aarch64", "-static")
    expected = observe([program], executable=build("process/mirror.c"))
    assert observe([*RUN, "--qemu", new_qemu, program]) == expected


@pytest.mark.parametrize("closed", [0, 1, 2])
def test_closed_descriptors_stay_closed(build, closed):
    program, options = build("process/mirror.c"), {"preexec_fn": lambda: os.close(closed)}
    expected = observe([program], **options)
    assert observe([*EMUTRACE, "run", program], **options)[:2] == expected[:2]
    assert emutrace.open("trace.emutrace").outcome.exit_status == 7


def test_program_on_path_keeps_its_name(build):
    environment = {**os.environ, "PATH": f"{build('process/mirror.c').parent}:{os.environ['PATH']}"}
    assert observe([*RUN, "mirror"], env=environment)[1].startswith(b"argument mirror\n")


def test_the_folder_shows_no_drafts():
    assert set(observe([*EMUTRACE, "run", "ls", "-A"])[1].split()) <= {b"trace.emutrace"}


def on_terminal(*command):
    pid, terminal = pty.fork()
    if not pid:
        os.closerange(3, 1024)
        os.execv(command[0], list(map(str, command)))
    return pid, os.fdopen(terminal, "r+b", 0)


def exit_status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def test_has_the_terminal(build):
    pid, terminal = on_terminal(*RUN, build("process/mirror.c"))
    with terminal:
        lines = iter(terminal.readline, b"on stderr\r\n")
        seen = [line.split() for line in lines if line.startswith(b"descriptor")]
        assert exit_status(pid) == 7
    assert seen == [[b"descriptor", b"%d" % number, b"terminal"] for number in range(3)]


@pytest.mark.parametrize(("handled", "status"), [(signal.SIGINT, 41), (signal.SIGUSR1, 130)])
def test_ctrl_c_arrives_once(build, handled, status):
    pid, terminal = on_terminal(*RUN, build("process/await_signal.c"), int(handled))
    with terminal:
        terminal.readline()
        terminal.write(b"\x03")
        assert exit_status(pid) == status
    assert emutrace.open("trace.emutrace").outcome.exit_status == status


def test_hang_up_reaches_the_guest(build):
    pid, terminal = on_terminal(*RUN, "--timeout", 20, build("process/await_signal.c"), 1)
    with terminal:
        terminal.readline()
    assert exit_status(pid) == 41


@pytest.mark.parametrize(
    ("sent", "handled", "status"),
    [
        *((each, each, 41) for each in (signal.SIGINT, signal.SIGUSR2, signal.SIGALRM)),
        (signal.SIGTERM, signal.SIGUSR1, 143),
    ],
)
def test_signals_are_passed_on(build, sent, handled, status):
    command = [*RUN, build("process/await_signal.c"), str(int(handled))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(sent)
        assert process.wait() == status
    assert emutrace.open("trace.emutrace").complete
