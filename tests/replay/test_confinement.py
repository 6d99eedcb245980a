import os
import resource
import select
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

import emutrace
from emutrace.arch import by_name
from emutrace.base import c
from emutrace.base.errors import EmutraceError
from emutrace.provision.qemu.search import find_qemu
from emutrace.replay.programs import sandbox
from tests.support import EMUTRACE, PROGRAMS, cli

REPLAY = ("replay", "--no-export", "trace.emutrace")


class Surroundings:
    """A folder, a socket and a process of our own. The process keeps its SIGUSR1 pending."""

    def __init__(self, listener, bystander):
        self.listener, self.bystander = listener, bystander

    def compiled(self, name, *flags):
        given = (f'-DFOLDER="{Path.cwd()}"', f"-DPID={self.bystander.pid}", *flags)
        subprocess.run(["gcc", PROGRAMS / "faults/reaches_out.c", *given, "-o", name], check=True)
        return Path(name).absolute()

    def qemu_taken_over(self, *flags):
        library = self.compiled("inside.so", "-shared", "-fPIC", "-DIN_QEMU", *flags)
        return qemu_after(f"echo $$ > {Path.cwd()}/group; export LD_PRELOAD={library}")

    def effects(self):
        status = Path(f"/proc/{self.bystander.pid}/status").read_text()
        seen = {name: Path(name).exists() for name in ("written", "started")}
        seen["connected"] = select.select([self.listener], [], [], 0)[0]
        seen["signalled"] = "ShdPnd:\t0000000000000000" not in status
        return {name for name, has_happened in seen.items() if has_happened}


@pytest.fixture
def surroundings():
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    with socket.socket(socket.AF_UNIX) as listener, subprocess.Popen("cat", stdin=-1) as bystander:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        listener.bind("socket")
        listener.listen()
        yield Surroundings(listener, bystander)


@pytest.fixture(scope="module")
def true_once(tmp_path_factory):
    output = tmp_path_factory.mktemp("true") / "trace"
    return emutrace.record(["true"], output=output, export=False).path


@pytest.fixture
def true(true_once):
    return shutil.copy(true_once, ".")


def qemu_after(commands):
    """Give a QEMU that runs these before a replay."""
    qemu = " ".join(find_qemu(by_name("x86_64")).command)
    script = Path("qemu").absolute()
    script.write_text(f'#!/bin/bash\ncase "$*" in *replay=*) {commands};; esac\nexec {qemu} "$@"\n')
    script.chmod(0o755)
    return script


def members_of_group():
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, group, *_ = path.read_text().rpartition(") ")[2].split()
            found += [path] * (state != "Z" and group == Path("group").read_text().strip())
    return found


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def test_what_a_recorded_program_did_is_not_done_again(surroundings):
    emutrace.record([surroundings.compiled("program")], export=False)
    assert surroundings.effects() == {"written", "connected", "started", "signalled"}
    Path("written").unlink(), Path("started").rmdir(), surroundings.listener.accept()[0].close()
    done = cli(*REPLAY)
    assert (done.returncode, done.stdout) == (0, "3 worked\n")
    assert surroundings.effects() == {"signalled"}  # That one cannot be undone.


def test_code_that_has_taken_qemu_over_can_do_nothing_and_leaves_no_core(surroundings, true):
    qemu, limit = surroundings.qemu_taken_over(), resource.getrlimit(resource.RLIMIT_CORE)[1]
    done = cli(
        *(*REPLAY, "--qemu", qemu),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (limit, limit)),
    )
    assert done.returncode == 125
    assert "QEMU ended (0 worked)" in done.stderr
    assert not surroundings.effects()
    assert not list(Path().glob("*core*"))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_replay(surroundings, true, ending):
    command = [*EMUTRACE, *REPLAY, "--qemu", surroundings.qemu_taken_over("-DSPINS")]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: len(members_of_group()) == 2)
        finally:
            process.send_signal(ending)
    wait_until(lambda: not members_of_group())


def test_a_process_that_never_answers_is_given_up(surroundings, true, monkeypatch):
    monkeypatch.setattr(sandbox, "PATIENCE_SECONDS", 1)
    with pytest.raises(EmutraceError, match="no progress"):
        emutrace.open(true).replay(qemu=surroundings.qemu_taken_over("-DSPINS"), export=False)
    assert not members_of_group()


def test_qemu_gets_none_of_our_variables(true):
    qemu = qemu_after(f"env > {Path.cwd()}/seen")
    variables = {**os.environ, "PATH": os.environ["PATH"] + ":/ours", "OTHER": "/ours"}
    cli(*REPLAY, "--qemu", qemu, env=variables, check=True)
    assert "/ours" not in Path("seen").read_text()


def test_without_seccomp_a_replay_is_refused(build, true):
    launcher = build("process/filtered.c", "x86_64", "-DREFUSED=SYS_seccomp")
    done = subprocess.run([launcher, *EMUTRACE, *REPLAY], capture_output=True, text=True)
    assert done.returncode == 125
    assert done.stderr.count("\n") == 1
    assert "this kernel cannot confine it" in done.stderr


@pytest.mark.parametrize(
    "answer",
    [
        c.Op(c.OpKind.OUTPUT, 2**32 - 1, 1),
        c.Op(c.OpKind.FAILED, 0, 99, 2**64 - 1),
        c.Op(c.OpKind.FAILED, 0, c.Failure.SYSCALL, 2**64 - 1, 2**63),
        c.Op(c.OpKind.FAILED, 0, c.Failure.SIGNAL, 32),
        c.Op(c.OpKind.OUTPUT, 0, 1),
    ],
)
def test_answers_without_end_or_sense_are_one_line(true, answer, monkeypatch):
    monkeypatch.setattr(sandbox, "PATIENCE_SECONDS", 1)
    Path("answers").write_bytes(bytes(answer) * 9999)
    forever = f"while cat {Path.cwd()}/answers; do :; done"
    qemu = qemu_after(f'[[ "$*" =~ replay=([0-9]+) ]]; {forever} >&${{BASH_REMATCH[1]}}; exit')
    with pytest.raises(EmutraceError, match=r"^the replay (differs|has made no progress).*$"):
        emutrace.open(true).replay(qemu=qemu, export=False)
