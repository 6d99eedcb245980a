"""An exec does what it does natively, and the trace follows it or says that it could not."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import emutrace
from emutrace.arch import by_name
from emutrace.provision.qemu.search import find_qemu
from tests.support import EMUTRACE, MAIN_ARCHES, MORE_ARCHES, calls, cli
from tests.support.faults import eventually

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root changes its user or root")
NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"


@pytest.fixture
def place(build):
    """Put a static program in the working folder."""

    def copy(name, guest="x86_64"):
        source = "fib.c" if name == "fib" else f"process/{name}.c"
        Path(name).unlink(missing_ok=True)
        shutil.copy(build(source, guest, "-static", "-w"), name)
        return f"./{name}"

    return copy


@pytest.fixture
def run(capfd):
    def traced(*command, **options):
        recording = emutrace.run(command, export=False, **{"timeout": 60, **options})
        return recording, capfd.readouterr().out

    return traced


def natively(*command):
    done = subprocess.run(command, capture_output=True, text=True, close_fds=False)
    return done.returncode, done.stdout


def script(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o755)
    return f"./{name}"


def without_comm(output):
    """Before 6.14, Linux names a process after the descriptor's number."""
    return [line for line in output.splitlines() if not line.startswith("/proc/self/comm")]


@pytest.mark.parametrize("target", ["./identity", "./script"])
@pytest.mark.parametrize(
    "how",
    [
        *("plain", "nameless", "memfd", "closing-memfd", "deleted", "in-folder", "no-link"),
        *("largest", "too-large", "busy"),
    ],
)
def test_odd_execs_are_as_native(place, run, how, target):
    script("script", f"#!{script('inner', '#!./identity  one word ')}\n")
    place("identity")
    command = (place("odd_exec"), how, target, "last")
    status, expected = natively(*command)
    recording, output = run(*command)
    shown = without_comm if "memfd" in how or how == "deleted" else str
    assert (recording.outcome.exit_status, shown(output)) == (status, shown(expected))
    assert recording.complete and calls(recording)["main"] == 1 + (status == 7)


@pytest.mark.parametrize("guest", [*MAIN_ARCHES[1:], *MORE_ARCHES, "new"])
def test_a_program_in_memory_on_each_architecture(place, run, request, guest):
    command = (place("odd_exec"), "memfd", place("identity"))
    expected = natively(*command)[1]
    qemu = request.getfixturevalue("new_qemu") if guest == "new" else None
    place("odd_exec", "aarch64" if qemu else guest), place("identity", "aarch64" if qemu else guest)
    recording, output = run(*command, qemu=qemu)
    assert without_comm(output) == without_comm(expected)
    assert recording.complete and calls(recording)["show_file"] == 4


def test_a_deleted_program_can_exec_itself(place, run):
    expected = natively(place("identity"), "again")[1]
    recording, output = run(place("identity"), "again")
    assert output == expected and recording.complete


@pytest.mark.unreplayed
def test_the_first_program_gets_its_environment_and_names(place):
    place("identity")
    launcher, target = place("odd_exec"), script("a-script-with-a-long-name", "#!./identity\n")
    expected = natively(launcher, "plain", target)[1]
    assert natively(launcher, "plain", *EMUTRACE, "run", "-q", target) == (7, expected)


def test_a_host_that_refuses_process_vm_readv(place):
    work = ("sh", "-c", f"{place('fib')}; true")
    assert natively(place("filtered"), *EMUTRACE, "run", "-q", *work) == (0, "610\n")
    recording = emutrace.open("trace.emutrace")
    assert recording.complete and calls(recording)["fib"] == 1973
    assert '"./fib"' in next(recording.syscalls("execve")).text


def test_no_value_is_on_the_command_line():
    done = cli("run", "--dry-run", "-e", "LD_PRELOAD=secret", "true")
    assert done.returncode == 0 and "secret" not in done.stdout


def test_the_guests_libraries_stay_out_of_qemu(place, run):
    Path("libglib-2.0.so.0").write_text("no library")
    variables = {"LD_LIBRARY_PATH": ".", "LD_PRELOAD": "./libglib-2.0.so.0,b", "PATH": os.defpath}
    command = (place("odd_exec"), "nameless", place("fib"))
    recording, output = run(*command, environment=variables)
    assert (output, recording.complete) == ("610\n", True)


def test_an_ignored_signal_stays_so_through_execs(place, run):
    _, output = run("nohup", "env", place("mirror"))
    assert "ignored 1\n" in output


@needs_root
@pytest.mark.parametrize(
    "prefix",
    [
        NOBODY,
        "chroot .",
        "chroot --userspec 7:7 .",
        "unshare --ipc",
        "unshare --pid --fork --mount-proc",
        "unshare --net --ipc --pid --fork --mount --root .",
        "unshare --user --map-root-user --mount",
    ],
)
def test_execs_are_followed_into_other_surroundings(place, run, prefix):
    Path.cwd().chmod(0o755)
    recording, output = run(*prefix.split(), place("odd_exec"), "nameless", place("fib", "aarch64"))
    assert (output, recording.outcome.losses) == ("610\n", ())
    assert calls(recording)["fib"] == 1973


@needs_root
def test_several_users_at_once(place, run):
    Path.cwd().chmod(0o755)
    each = f"setpriv --reuid $user {place('fib')} &"
    recording, output = run("sh", "-c", f"for user in 11 12 13 12; do {each} done; wait")
    assert (output, recording.complete, calls(recording)["fib"]) == ("610\n" * 4, True, 4 * 1973)


@needs_root
@pytest.mark.parametrize(
    ("mode", "prefix", "reason"),
    [
        (0o4755, NOBODY, "set-user-id"),
        (0o711, NOBODY, "cannot read it"),
        (0o755, "unshare --pid", "CLONE_NEWPID"),
        (0o4755, f"{NOBODY} --no-new-privs", None),
    ],
)
def test_an_exec_that_leaves_the_trace_is_reported(place, run, mode, prefix, reason):
    Path.cwd().chmod(0o755)
    Path(place("fib")).chmod(mode)
    recording, output = run(*prefix.split(), *["env"] * ("setpriv" in prefix), "./fib")
    assert (output, recording.complete) == ("610\n", reason is None)
    if reason:
        (loss,) = recording.outcome.untraced
        assert loss.startswith("./fib was not traced") and reason in loss


@needs_root
def test_limits_bind_a_program_that_leaves_the_trace(run):
    limited = "ulimit -v 4000000; ulimit -d 3000000; ulimit -s 256; exec unshare --pid sh -c"
    recording, output = run("sh", "-c", f"{limited} 'ulimit -Sv; ulimit -Sd; ulimit -Ss'")
    assert (output.split(), recording.complete) == (["4000000", "3000000", "256"], False)


@needs_root
def test_a_program_out_of_reach_is_reported_though_it_was_killed(run):
    recording, _ = run("unshare", "--map-root-user", "--ipc", "sh", "-c", "kill $$")
    assert recording.outcome.signal == signal.SIGTERM
    assert "could not reach emutrace" in recording.outcome.untraced[0]


def test_a_qemu_that_fails_is_reported(place, run, monkeypatch):
    place("fib", "aarch64")
    real = " ".join(find_qemu(by_name("aarch64")).command)
    broken = script(
        "broken", f'#!/bin/sh\ncase "$*" in *arena=*) exit 1;; esac; exec {real} "$@"\n'
    )
    monkeypatch.setenv("EMUTRACE_QEMU_AARCH64", broken)
    recording, _ = run("sh", "-c", "./fib; true")
    assert not recording.complete and "./fib was not traced" in recording.outcome.losses[0]


def test_execs_get_through_a_storm_of_signals(place, run):
    recording, _ = run(place("stormy_execs"), "5")
    assert (recording.outcome.exit_status, recording.complete) == (0, True)
    assert calls(recording)["main"] == 7


def test_a_child_that_is_killed_in_its_exec_is_no_loss(run):
    loop = "for delay in 0 1 2 3; do sleep 9 & [ $delay = 0 ] || sleep 0.00$delay; kill $!; done"
    assert run("sh", "-c", loop)[0].outcome.losses == ()


@needs_root
def test_no_gate_passes_on_untraced_work(place):
    work = ("unshare", "--pid", place("fib"))
    for update in (["--update"], []):
        done = cli("check", "--baseline", "cost.json", *update, *work)
        assert done.returncode == 2 and "./fib was not traced" in done.stderr
        assert Path("cost.json").exists() != bool(update)
        Path("cost.json").write_text('{"emutrace_baseline": 1, "instructions": 1000000000}')
    done = cli("compare", "--no-export", "unshare", "unshare", "--", *work[1:])
    assert done.returncode == 2 and "It is not known whether A and B diverge" in done.stdout
    assert not json.loads(cli("info", "--json", "compare.a.emutrace").stdout)["complete"]


def test_check_fails_if_qemu_could_not_run_a_child(build):
    child = build(
        "fib.c", "x86_64", "-O2", "-static", "-march=haswell", "-fzero-call-used-regs=all"
    )
    with pytest.raises(
        emutrace.EmutraceError, match="instruction that this QEMU's processor lacks"
    ):
        emutrace.check(["sh", "-c", f"{child}; true"], "cost.json", update=True, runs=1)


def test_check_counts_what_the_program_asks_not_to_record(place):
    def cost(message):
        command = ["sh", "-c", f"test -e /.emutrace/{message}; {place('fib')} 20"]
        return emutrace.check(command, "cost.json", update=True, runs=1).instructions

    assert cost("stop") == pytest.approx(cost("stoq"), rel=0.01)


def test_a_foreign_child_runs_after_the_recording_has_stopped(place, run):
    _, output = run("sh", "-c", f"sh -c 'env {place('fib', 'riscv64')}'", stop_at="vfork")
    assert output == "610\n"


def test_a_foreign_child_runs_after_emutrace_was_killed(place):
    text = f"{place('fib', 'aarch64')}; read line; exec env env ./fib 10"
    command = [place("launch", "aarch64"), "exec", "/bin/sh", "-c", text]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*EMUTRACE, "run", *command], **pipes) as process:
        assert process.stdout.readline() == "610\n"
        assert eventually(Path("trace.emutrace").exists)  # By then it has prepared for its death.
        process.kill()
        assert process.wait() == -signal.SIGKILL
        assert process.communicate("\n")[0] == "55\n"


def test_timeout_kills_what_started_after_the_recording_stopped():
    """The output ends only when the orphan has."""
    text = "(setsid sleep 1000 &); sleep 1000"
    done = cli("run", "--stop-at", "fork", "--timeout", "2", "sh", "-c", text, timeout=60)
    assert done.returncode == 124


def test_a_closed_output_is_seen_at_once():
    command = [*EMUTRACE, "run", "-q", "sh", "-c", "echo request; exec >&-; read reply"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.read() == b"request\n"
        process.stdin.write(b"reply\n")
    assert process.returncode == 0
