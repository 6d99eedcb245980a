"""Forks, execs and threads make one recording of the whole tree."""

import errno
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import emutrace
from tests.support import EMUTRACE, MAIN_ARCHES, MORE_ARCHES, PROGRAMS, calls, cli
from tests.support.perfetto import loaded

WAYS = ("fork", "vfork", "posix_spawn", "clone", "exec", "fexecve", "thread")
ARROWS = """select source.name as call, parent.tid as parent, child.tid as child,
        target.ts - source.ts as delay
    from flow join slice source on source.id = slice_out join slice target on target.id = slice_in
    join thread_track a on a.id = source.track_id join thread parent on parent.utid = a.utid
    join thread_track b on b.id = target.track_id join thread child on child.utid = b.utid"""


@pytest.fixture
def static(build):
    return lambda name, guest="x86_64": build(f"process/{name}.c", guest, "-static")


def executable(name, content):
    Path(name).write_bytes(content)
    Path(name).chmod(0o755)
    return f"./{name}"


def names(recording):
    return [Path(process.command[0]).name for process in recording.overview.processes]


def inherited():
    """Whatever started the tests may have left them more than three descriptors."""
    numbers = (each for each in range(1024) if os.path.lexists(f"/proc/self/fd/{each}"))
    return list(filter(os.get_inheritable, numbers))


def check_launch(capfd, launcher, how, program, **options):
    recording = emutrace.run([launcher, how, program, "x y"], export=False, **options)
    lines = capfd.readouterr().out.splitlines()
    assert lines[:3] == [f"argument {program}", "argument x y", "variable GIVEN=a,b"]
    assert [line for line in lines if line.startswith(("variable", "blocked"))][1:] == [
        "blocked 10"
    ]
    assert "ignored 12" in lines
    assert [int(line.split()[1]) for line in lines if line.startswith("descriptor")] == inherited()
    assert (recording.outcome.exit_status, recording.outcome.losses) == (7, ())
    assert names(recording) == ["launch"] * (how in WAYS[:4]) + ["mirror"]
    assert calls(recording)["main"] == 2
    assert recording.overview.guessed_frames == 0
    assert len(recording.stacks()) == 1


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_ways_to_start_a_program(static, capfd, guest, how):
    check_launch(capfd, static("launch", guest), how, static("mirror", guest))


@pytest.mark.parametrize("guest", ["aarch64", *MORE_ARCHES])
def test_exec_of_another_architecture(static, build, capfd, guest):
    check_launch(capfd, static("launch", guest), "fork", build("process/mirror.c", "riscv64"))


@pytest.mark.parametrize("how", ["posix_spawn", "fexecve", "thread"])
def test_exec_on_new_qemu(static, capfd, new_qemu, how):
    launcher, program = static("launch", "aarch64"), static("mirror", "aarch64")
    check_launch(capfd, launcher, how, program, qemu=new_qemu)


def test_exec_of_a_script(static, capfd):
    mirror = static("mirror", "aarch64")
    script = executable("script", b"#!%s one word\n" % bytes(mirror))
    recording = emutrace.run([static("launch"), "fork", script, "last"], export=False)
    expected = (str(mirror), "one word", script, "last")
    assert capfd.readouterr().out.splitlines()[:4] == [f"argument {each}" for each in expected]
    assert recording.overview.processes[1].command == expected


def test_exec_of_itself(static):
    again = ["/proc/self/exe", "exec", static("mirror")]
    recording = emutrace.run([static("launch", "riscv64"), "fork", *again], export=False)
    assert (recording.outcome.exit_status, calls(recording)["main"]) == (7, 3)


def test_failing_execs_fail_as_they_would_have(static, build):
    shutil.copyfile(static("mirror"), "locked")
    shutil.copy(build("process/mirror.c", "x86_64", "-Wl,-I/no/loader"), "loaderless")
    Path("loop").symlink_to("loop")
    expected = {
        "./missing": errno.ENOENT,
        "": errno.ENOENT,
        ".": errno.EACCES,
        "./locked": errno.EACCES,
        "./locked/": errno.ENOTDIR,
        "./loop": errno.ELOOP,
        "./loaderless": errno.ENOENT,
        executable("text", b"echo\n"): errno.ENOEXEC,
        executable("script", b"#!/no/interpreter\n"): errno.ENOENT,
    }
    for path, error in expected.items():
        recording = emutrace.run([static("launch"), "exec", path], export=False)
        assert recording.outcome.exit_status == 100 + error, path
        assert [call.error for call in recording.syscalls("execve")] == [errno.errorcode[error]]


def test_pipeline(capfd):
    recording = emutrace.run(["sh", "-c", "seq 100 | tail -n 1"])
    assert capfd.readouterr().out == "100\n"
    assert names(recording) == ["sh", "seq", "tail"]
    shell, *children = (process.pid for process in recording.overview.processes)
    with loaded("trace.pftrace") as query:
        arrows = query(ARROWS)
        threads = query("select name from thread where tid > 0 order by name")
    assert sorted((a["parent"], a["child"]) for a in arrows) == [
        (shell, c) for c in sorted(children)
    ]
    assert [each["name"] for each in threads] == ["seq", "sh", "tail"]


def test_make_with_a_real_compiler():
    Path("Makefile").write_text(f"fib:\n\tgcc {PROGRAMS / 'fib.c'} -o fib && ./fib 10\n")
    recording = emutrace.run(["make", "-s"])
    assert (recording.outcome.exit_status, recording.outcome.losses) == (0, ())
    assert {"make", "gcc", "cc1", "as", "collect2", "ld", "fib"} <= set(names(recording))
    assert calls(recording)["fib"] == 177
    family = {(each.parent, each.pid) for each in recording.overview.processes[1:]}
    with loaded("trace.pftrace") as query:
        assert {(arrow["parent"], arrow["child"]) for arrow in query(ARROWS)} == family


@pytest.mark.parametrize("kind", ["threads", "processes"])
@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_crowds_keep_causal_order(static, trace, guest, kind):
    recording = trace(static("crowd", guest), kind, "200", export=True)
    threads = [thread for each in recording.overview.processes for thread in each.threads]
    assert sorted(thread.name for thread in threads) == ["crowd"] + ["worker"] * 200
    with loaded("trace.pftrace") as query:
        arrows = query(ARROWS)
        work = query("select ts, ts + dur as end from slice where name = 'work' order by ts")
        done = [
            e["ts"] for e in query("select ts from slice where name = 'team_is_done' order by 1")
        ]
    assert len(arrows) == len(work) == 200
    assert all(arrow["delay"] >= 0 and arrow["call"].startswith("sys_clone") for arrow in arrows)
    for index, each in enumerate(work):
        assert [0, *done][index // 10] <= each["ts"] and each["end"] <= done[index // 10]


def test_orphans_are_followed(build):
    done = cli("run", build("process/orphan.c"), input="")
    assert (done.returncode, done.stdout) == (3, "done\n")
    assert calls(emutrace.open("trace.emutrace"))["outlive"] == 1


@pytest.mark.unreplayed
def test_orphans_can_be_left(build):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*EMUTRACE, "run", build("process/orphan.c")], **pipes) as process:
        assert b"waiting for its children" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 3
        out, errors = process.communicate()
    assert out == b"done\n" and b"left running" in errors


def test_timeout_kills_orphans(build):
    never_ends, held_open = os.pipe()
    done = cli("run", "--timeout", "2", build("process/orphan.c"), stdin=never_ends, timeout=30)
    os.close(never_ends), os.close(held_open)
    assert (done.returncode, done.stdout) == (124, "")
    assert "outlive" in done.stderr


def test_last_instructions_of_a_crowd(static):
    recording = emutrace.run([static("crowd"), "processes", "200"], last=300_000)
    # How much more is kept depends on how many children a busy controller finds alive at once.
    assert recording.overview.instructions >= 300_000 and recording.overview.start > 0
    assert calls(recording)["work"] > 10 and recording.overview.guessed_frames == 0
    with loaded("trace.pftrace") as query:
        assert query("select id from slice where name = 'work' and depth < 2") == []
