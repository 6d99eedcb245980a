"""Guests that do their worst."""

import os
import signal
import subprocess
from collections import Counter

import pytest

import emutrace
from emutrace import arch
from emutrace.provision.qemu.search import find_qemu
from emutrace.user.host_processes import is_running
from tests.support import CHECKOUT, calls, cli
from tests.support.faults import eventually, qemu_of, started

TEXT = "0x41414141"


@pytest.mark.parametrize(("kind", "count"), [("threads", 1000), ("processes", 200)])
def test_a_crowd_all_at_once(build, trace, kind, count):
    recording = trace(build("faults/all_at_once.c", "x86_64", "-O1", "-static"), kind, str(count))
    assert recording.outcome.exit_status == 0 and not recording.outcome.losses
    assert sum(len(each.threads) for each in recording.overview.processes) == count + 1
    assert (calls(recording)["work"], calls(recording)["tick"]) == (count, 100 * count)
    assert not recording.overview.guessed_frames


def test_closes_every_descriptor(build):
    recording = emutrace.run(build("faults/closes_all.c", "aarch64", "-static"), export=False)
    assert recording.outcome.exit_status == 7 and not recording.outcome.losses
    assert calls(recording)["without_descriptors"] == 2


def test_deletes_the_recording():
    recording = emutrace.run(["sh", "-c", "until rm trace.emutrace; do :; done"])
    assert recording.complete and "rm" in {each.module for each in recording.profile()}


@pytest.mark.parametrize(("guest", "mem"), [("x86_64", False), ("aarch64", True), ("arm", True)])
def test_wild_pointers_fail_as_under_plain_qemu(build, capfd, guest, mem):
    program = build("faults/wild_pointers.c", guest, "-static", "-w")
    qemu = find_qemu(arch.by_name(guest)).command
    plain = subprocess.run([*qemu, program], capture_output=True, text=True, check=True).stdout
    recording = emutrace.run(program, mem=mem)
    assert capfd.readouterr().out == plain
    made = Counter(line.split()[0] for line in plain.splitlines())
    assert made <= Counter(each.name for each in recording.syscalls())
    assert recording.outcome.exit_status == 0 and not recording.outcome.losses


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("events", "0"),
        ("events", "7"),
        ("notes", "0"),
        ("header", "0"),
        ("arena", TEXT),
        ("detached", "1"),
        ("sequence", "0"),
        ("tables", "0"),
        ("state", "0"),
        ("owner", TEXT),
        ("cursor", "0"),
    ],
)
def test_scribbles_end_the_recording_and_say_so(build, place, value):
    flags = ("-O1", "-w", "-D_GNU_SOURCE", f"-I{CHECKOUT}/plugins")
    program = build("faults/scribble.c", "x86_64", *flags)
    with started("run", "-q", "--no-export", program, place, value) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGSTOP)  # Else it might read the events before they are hit.
        os.waitpid(process.pid, os.WUNTRACED)
        process.stdin.close()
        has_survived = place not in ("arena", "cursor")  # The plugin follows their pointers.
        if has_survived:
            assert process.stdout.readline() == "scribbled\n"
        else:
            assert eventually(lambda: not is_running(qemu_of(process)))
        process.send_signal(signal.SIGCONT)
        assert process.stdout.read() == "done\n" * has_survived
        assert "the guest overwrote the tracer's memory" in process.stderr.read()
        assert (process.wait() == 0) == has_survived
    recording = emutrace.open("trace.emutrace")
    assert recording.outcome.ended_early and not recording.complete
    assert calls(recording)["before"] == 1000 and not recording.overview.guessed_frames
    if place == "events":
        assert "ends before its run did" in cli("report", "trace.emutrace").stderr
