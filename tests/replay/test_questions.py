"""Questions about the memory of a program that was recorded without --mem."""

import json
import os
import shutil
import stat
import subprocess
from itertools import islice
from typing import NamedTuple

import numpy as np
import pytest

import emutrace
from emutrace.analysis.memory import steps
from emutrace.capture import recorder
from emutrace.engine import playback
from emutrace.replay.programs import snapshots
from emutrace.replay.programs.execution import Execution
from emutrace.replay.programs.sandbox import Watch
from tests.support import EMUTRACE, MAIN_ARCHES, MORE_ARCHES, cli

FIELDS = ["time", "pc", "address", "value", "tid", "size", "store", "by_syscall"]


@pytest.fixture(autouse=True)
def checkpoints(monkeypatch, tmp_path):
    (folder := tmp_path / "checkpoints").mkdir()
    monkeypatch.setattr(snapshots, "folder", lambda: folder)
    return folder


class Witness(NamedTuple):
    recording: emutrace.Recording
    racy: int
    child: int
    shared: int
    moved: int


def witness(build, capfd, arch="x86_64", *arguments, **options):
    program = build("memory/witness.c", arch, "-O1", "-pthread", "-w")
    recording = emutrace.record([program, *arguments], export=False, **options)
    racy, child, shared, moved, *rest = capfd.readouterr().out.split()
    assert rest == ["moved", "hidden", "79"]
    return Witness(recording, int(racy), int(child), int(shared, 16), int(moved, 16))


def every_access(recording, **window):
    return np.concatenate(list(recording.accesses(**window)))[FIELDS].tolist()


def by_thread(recording):
    """Another process's events may lie in the middle of a block's accesses."""
    rows = np.concatenate(list(recording.accesses()))
    return rows[np.argsort(rows["tid"], kind="stable")]


def number_at(recording, place, at=None, **options):
    order = emutrace.arch.by_name(recording.reader.head["arch"]).byte_order
    return int.from_bytes(recording.memory(place, at, **options).data, order)


def bytes_written(recording, name):
    start = recording.places.find(name)[0].start
    return {
        offset: byte
        for each in recording.who_wrote(name)
        for offset, byte in enumerate(each.data, each.address - start)
    }


def check_answers(run):
    recording = run.recording
    last, before = islice(recording.who_wrote("racy"), 2)
    assert (last.value, last.frames[-1].function) == (run.racy, "race")
    assert not last.unordered and not before.may_be_last and before.time < last.time
    assert number_at(recording, "racy", last.time - 1) == before.value
    (filled,) = recording.who_wrote("received")
    assert (filled.syscall, filled.data) == ("read", b"by the kernel")
    writes = [(each.pid, each.value) for each in recording.who_wrote(run.shared, size=4)]
    assert writes == [(run.child, 77), (last.pid, 1)]
    assert number_at(recording, run.shared, size=4) == 77
    assert number_at(recording, "preset+8:4") == 33
    assert [each.value for each in recording.who_wrote("preset")] == [23]
    assert recording.memory(run.moved, size=6).data == b"moved\0"


@pytest.mark.parametrize("arch", MAIN_ARCHES + MORE_ARCHES)
def test_answers_are_those_that_the_program_knows(build, capfd, arch):
    run = witness(build, capfd, arch)
    check_answers(run)
    # On Arm these are SVE's stores and `dc zva`, which QEMU 7.2 reports to no plugin.
    assert bytes_written(run.recording, "copied") == {3 + each: each for each in range(24)}
    assert bytes_written(run.recording, "cleared") == dict.fromkeys(range(500, 8500), 0)


def test_answers_on_a_newer_qemu(build, capfd, new_qemu, monkeypatch):
    monkeypatch.setenv("EMUTRACE_QEMU_AARCH64", str(new_qemu))
    check_answers(witness(build, capfd, "aarch64"))


@pytest.mark.parametrize("arch", MAIN_ARCHES + MORE_ARCHES)
def test_a_replay_finds_the_accesses_that_mem_recorded(build, arch, tmp_path, capfd):
    program = build("memory/kernel_writes.c", arch, "-O1", "-w")
    recorded = emutrace.record([program], export=False, mem=True, environment={})
    again = recorded.replay(tmp_path / "again", export=False, mem=True)
    capfd.readouterr()
    known, found = (by_thread(each) for each in (recorded, again))
    found["value"][~known["has_value"]] = 0
    assert np.array_equal(found[FIELDS], known[FIELDS])
    assert again.fingerprint == recorded.fingerprint


def test_later_questions_start_from_checkpoints(build, capfd, monkeypatch, checkpoints):
    monkeypatch.setattr(recorder, "CHUNK_WORDS", 1 << 17)
    monkeypatch.setattr(snapshots, "LEAST_SECONDS", 0)
    monkeypatch.setattr(snapshots, "COST_SHARE", 0)
    monkeypatch.setattr(snapshots, "RUN_SHARE", 1e9)
    run = witness(build, capfd, "x86_64", "300000")
    (early,) = run.recording.who_wrote("early")
    saved = [each for each in checkpoints.iterdir() if "-" in each.name]
    assert early.value == 5 and len(saved) > 2
    assert {stat.S_IMODE(each.stat().st_mode) for each in checkpoints.iterdir()} == {0o600}

    # Each goes on to the end, where the program's output is checked against what it was.
    reader = run.recording.reader
    for path in saved:
        key, number = path.name.split("-")
        with Execution(reader) as execution:
            snapshots.Snapshots(execution, key).go_near(snapshots.Place(int(number)))
            assert execution.place.chunk == int(number)
            execution.run_to()
    check_answers(run)

    for path in saved:
        os.truncate(path, path.stat().st_size // 2)
    assert number_at(emutrace.open(run.recording.path), "late") == 10

    monkeypatch.setattr(snapshots, "MOST_BYTES", 1)
    snapshots.make_room()
    assert not list(checkpoints.iterdir())


def test_many_writes_are_listed_in_bounded_memory(build, capfd, monkeypatch):
    monkeypatch.setattr(steps, "MOST_REPLAYED", 5000)
    monkeypatch.setattr(playback, "BATCH_WORDS", 1 << 14)
    writes = list(witness(build, capfd).recording.who_wrote("racy"))[::-1]
    for first in (1_000_000, 2_000_000):
        values = [each.value for each in writes if first <= each.value < 2 * first]
        assert values == list(range(first, first + 20_000))


def test_a_window_has_the_old_times_and_stacks(build, capfd, tmp_path):
    recording = witness(build, capfd).recording
    (write,) = recording.who_wrote("late")
    window = {"start": write.time - 2000, "end": write.time + 500}
    part = recording.replay(tmp_path / "part", export=False, mem=True, **window)
    assert capfd.readouterr().out.endswith("moved hidden 79\n")
    assert part.overview.start > 0 and not part.replayable
    assert every_access(part, **window) == every_access(recording, **window)
    assert list(part.who_wrote("late")) == [write]
    assert part.stacks(write.time) == recording.stacks(write.time)
    (store,) = next(recording.dump(start=write.time, end=write.time + 1)).accesses
    assert (store.symbol, store.value) == ("late", 10)
    (counter,) = (x for x in recording.memory_counters(["late"]) if x.name == "late")
    assert (counter.times.tolist(), counter.values.tolist()) == ([write.time], [10])


@pytest.mark.parametrize("mem", [False, True])
def test_a_window_among_threads_ends_where_it_is_asked_to(build, capfd, mem):
    recording = witness(build, capfd).recording
    end = next(x.time for x in recording.who_wrote("racy") if x.value == 1_010_000)
    part = recording.replay("part", export=False, mem=mem, start=end - 5000, end=end)
    assert end <= part.overview.end < end + 2000
    assert part.stacks(end - 1) == recording.stacks(end - 1)
    if mem:
        window = {"start": end - 5000, "end": part.overview.end}
        assert every_access(part, **window) == every_access(recording, **window)


def test_predicated_accesses_are_worked_out(build):
    program = build("memory/predicated.S", "aarch64", "-nostdlib", "-static")
    recording = emutrace.record([program], export=False)
    start = recording.places.find("target")[0].start
    touched = [
        [at - start for x in each.accesses for at in range(x.address, x.address + x.size)]
        for each in recording.dump()
        if each.accesses
    ]
    words, halves = list(range(128, 140)), list(range(10, 16))
    assert touched == [words, halves, [48, 49, 50], halves, words]
    assert not recording.access_gaps("target")


def test_a_store_that_qemu_does_not_report_is_found_by_its_effect(build, capfd):
    """With a processor of the user's choice, SVE's stores are not worked out."""
    model = {**os.environ, "QEMU_CPU": "max,sve512=on"}
    recording = witness(build, capfd, "aarch64", environment=model).recording
    assert bytes_written(recording, "copied").items() >= {3 + x: x for x in range(1, 24)}.items()
    assert any("QEMU does not report" in each for each in recording.access_gaps("copied"))


def test_the_stores_of_arms_kernel_helpers_are_found(build):
    program = build("races/old_arm.c", "arm", "-static", "-pthread", "-g")
    writes = list(emutrace.record([program], export=False).who_wrote("lock"))
    assert [each.value for each in writes] == [0, 1, 0, 1]
    assert len({each.tid for each in writes}) == 2


def test_a_window_that_ends_before_a_crash_says_so():
    recording = emutrace.record(["sh", "-c", "kill -SEGV $$"], export=False)
    part = recording.replay("part", export=False, end=recording.overview.end // 2)
    assert cli("stack", recording.path).stdout.startswith("the program was killed by SIGSEGV")
    assert cli("stack", part.path).stdout.startswith("the recording ends before the program was")


def test_a_watch_can_be_switched_at_any_instruction(build, capfd):
    recording = witness(build, capfd).recording
    (write,) = recording.who_wrote("early")
    image = min(recording.reader.process_table.process_images)
    with Execution(recording.reader) as execution:
        for time, watch in (
            (write.time, None),
            (write.time + 1, Watch()),
            (write.time + 999, None),
        ):
            execution.watch(watch)
            execution.run_to(execution.find(image, time))
        (row,) = execution.take_accesses()[image]
        execution.run_to()
    assert (row["time"], row["address"], row["value"]) == (write.time, write.address, 5)


def test_the_commands(build, tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "sesame-sesame")
    shutil.copy(build("memory/witness.c", "x86_64", "-O1", "-pthread", "-w"), "witness")
    assert cli("record", "-q", "--no-export", "./witness").returncode == 0
    (tmp_path / "witness").unlink()
    shown = json.loads(cli("memory", "trace.emutrace", "preset:4", "--json").stdout)
    assert (shown["bytes"], shown["access_gaps"]) == ("0b000000", [])
    assert "wrote 8 bytes" in cli("who-wrote", "trace.emutrace", "early").stdout

    reading, writing = os.pipe()
    os.close(reading)
    command = [*EMUTRACE, "replay", "trace.emutrace", "-o", "copy"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writing)
    assert done.returncode == 0 and "the same instructions" in done.stderr, done.stderr
    assert emutrace.open("copy.emutrace").replayable and (tmp_path / "copy.pftrace").exists()


def test_a_replay_with_accesses_holds_no_secret(build, capfd, monkeypatch, tmp_path):
    monkeypatch.setenv("API_TOKEN", "sesame-sesame" * 3)
    recording = witness(build, capfd).recording
    again = recording.replay(tmp_path / "again", export=False, mem=True)
    for each, has_it in ((recording, True), (again, False)):
        rows = np.concatenate(list(each.accesses()))
        data = (
            rows["value"].copy().view(np.uint8).reshape(-1, 8)[np.arange(8) < rows["size"][:, None]]
        )
        assert (b"sesame" in data.tobytes()) == has_it
