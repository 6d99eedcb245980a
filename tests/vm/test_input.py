"""What a guest gets of our input, our variables and the host's memory."""

import os
import subprocess
from pathlib import Path
from subprocess import PIPE

import emutrace
from tests.support import EMUTRACE, cli

ARM = ("vm", "--arch", "aarch64", "-q", "--no-export")


def started(*arguments):
    return subprocess.Popen([*EMUTRACE, *arguments], stdin=PIPE, stdout=PIPE, stderr=PIPE)


def fingerprint():
    return emutrace.open("trace.emutrace").fingerprint


def test_a_pipe_gives_the_same_run_as_a_file_however_slow_it_is():
    command = (*ARM, "sh", "-c", "echo ready; while read line; do echo got $line; done")
    Path("input").write_text("a\nb\n")
    with Path("input").open() as file:
        assert cli(*command, stdin=file).stdout == "ready\ngot a\ngot b\n"
    from_file, before = fingerprint(), Path("trace.emutrace").read_bytes()
    with started(*command) as process:
        process.stdin.write(b"a\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"ready\n"
        assert process.stdout.readline() == b"got a\n"
        assert process.communicate(b"b\n") == (b"got b\n", b"")
    assert fingerprint() == from_file
    assert Path("trace.emutrace.old").read_bytes() == before  # And not that of an earlier start.


def test_a_program_gets_only_the_named_variables_and_takes_no_input_that_it_never_reads():
    command = (*ARM, "-e", "NAMED", "-e", "EMPTY=", "-e", "PATH=/x", "env")
    variables = {**os.environ, "NAMED": "it's *", "UNNAMED": "made-up", "TERM": "made-up"}
    alone, without = cli(*command, env=variables, stdin=subprocess.DEVNULL), fingerprint()
    inits = {"HOME=/root", "OLDPWD=/", "PWD=/work", "SHLVL=1", "TERM=linux"}
    assert set(alone.stdout.splitlines()) == {"NAMED=it's *", "EMPTY=", "PATH=/x", *inits}

    ours, theirs = os.pipe()
    os.write(theirs, b"for the next command")
    done = cli(*command, env=variables, stdin=ours)
    assert (done.stdout, done.stderr, fingerprint()) == (alone.stdout, "", without)
    assert os.read(ours, 100) == b"for the next command"
    os.close(ours), os.close(theirs)


def test_a_program_may_end_before_its_input_does():
    with started(*ARM, "head", "-n1") as process:
        process.stdin.write(b"first\n")
        process.stdin.flush()
        assert (process.wait(), process.stdout.read()) == (0, b"first\n")
        assert b"only its first 6 bytes" in process.stderr.read()


def test_a_hunt_gets_the_pipe():
    options = ("--arch", "aarch64", "--all", "--seeds", "3:3")
    done = cli("hunt", *options, "grep", "-q", "needle", input="hay\nneedle\n")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "0 of 1 seed failed (0.0%)")


def test_a_boot_shows_neither_variables_nor_files_that_the_program_left_alone():
    Path("spare").write_text("made-up-file\n" * 10_000)
    Path("private").write_text("made-up-private\n")
    Path("private").chmod(0o600)
    options = ("--boot", "--last", "40M", "--copy", "spare", "--copy", "private", "-e", "A=made-up")
    assert cli(*ARM, *options, "wc", "-c", "private", "/etc/group").returncode == 0
    log = cli("syscalls", "trace.emutrace").stdout
    assert '"cpio"' in log and "made-up" not in log


def test_a_lack_of_memory_names_the_option():
    hog = "dd if=/dev/zero of=/dev/null count=1 bs="
    options = ("--memory", "128M", "--paused")
    killed = cli(*ARM, *options, "sh", "-c", f"{hog}60M & {hog}60M; wait")
    assert "Linux killed dd: give it more with --memory" in killed.stderr
    refused = cli(*ARM, *options, "sh", "-c", f"{hog}1G")
    assert refused.returncode == 1 and "--memory" in refused.stderr
