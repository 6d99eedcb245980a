"""`record --system`, and executing its recordings again."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import emutrace
from emutrace.format import chunks
from emutrace.format.chunks import ChunkKind, ChunkReader, ChunkWriter
from emutrace.replay.machine.stored_guest import guest_of
from emutrace.vm.guest import written
from emutrace.vm.run import GuestRun
from tests.support import EMUTRACE, cli

SHELL = ("--arch", "aarch64", "--no-export", "sh", "-c")


def count_filters(task):
    return int(re.search(r"Seccomp_filters:\s*(\d+)", (task / "status").read_text())[1])


def test_a_replay_needs_only_the_recording_and_spares_it(ledger, token):
    shutil.copy(ledger, ".")
    done = cli("replay", "--no-export", "trace.emutrace")
    assert (done.returncode, done.stdout) == (139, "6\n8\n11\n"), done.stderr
    first, again = map(emutrace.open, ("trace.emutrace", "trace.replay.emutrace"))
    assert (first.info()["replayable"], again.replayable) == (True, False)
    assert first.fingerprint == again.fingerprint
    assert first.stacks()[0].fault_address == 0x1238


def test_it_holds_no_unread_file_and_no_secret(ledger):
    with ExitStack() as resources:
        opened = guest_of(emutrace.open(ledger), None, resources)
        (payload := written(opened.guest.payload, resources)).seek(0)
        held = payload.read() + opened.manifest.to_json().encode()
    assert b"work/unread" in held and b"nobody read" not in held
    assert b"API_TOKEN=*************" in held and b"=sesame" not in held
    assert opened.manifest.withheld == {"API_TOKEN": 13}


def test_a_difference_has_its_place_and_cause(ledger):
    done = cli("replay", "-q", "--no-export", ledger)
    assert (done.returncode, done.stdout) == (125, "")
    assert "the recording is in strcmp" in done.stderr and "set API_TOKEN as in" in done.stderr


def test_questions_need_no_foresight(ledger, token, monkeypatch):
    recording = emutrace.open(ledger)
    writes = list(recording.who_wrote("total"))
    assert [each.value for each in writes[:4]] == [11, 8, 6, 5]
    untouched = recording.memory("untouched+16384:8", writes[1].time)
    assert (untouched.data[0], all(untouched.known)) == (77, True)
    monkeypatch.setattr(subprocess, "Popen", None)  # The other questions start no QEMU.
    recording, time = emutrace.open(ledger), writes[1].time
    assert recording.memory("total", time).data[0] == 8
    assert recording.memory("total", time - 1).data[0] == 6
    (store,) = recording.dump(start=time, end=time + 1)
    assert (store.accesses[0].symbol, store.accesses[0].value) == ("total", 8)
    assert recording.stacks(time)[0].frames[-1] == writes[1].frames[-1]
    (counter,) = (each for each in recording.memory_counters(["total"]) if not each.counts_bytes)
    assert counter.values.tolist()[-3:] == [6, 8, 11]
    assert recording.export("watched.pftrace", watch=["total"]).slices


def test_a_window_is_recorded_by_a_confined_qemu(ledger, token, monkeypatch):
    filters, complete = [], GuestRun.complete

    def look_first(run, *arguments):
        for thread in Path(f"/proc/{run.emulator._process.pid}/task").iterdir():
            filters.append(count_filters(thread))
        complete(run, *arguments)

    monkeypatch.setattr(GuestRun, "complete", look_first)
    recording = emutrace.open(ledger)
    (call,) = next(recording.calls("main"))
    start, end = int(call["start"]), int(call["start"]) + 20_000
    part = recording.replay("part", mem=True, start=start, end=end, export=False)
    assert 0 <= start - part.overview.start < 1024 and 0 <= part.overview.end - end < 1024
    assert set(filters) == {count_filters(Path("/proc/self")) + 2}
    assert part.has_accesses and part.stacks(start)[0].frames == recording.stacks(start)[0].frames


def test_a_timeout_replays_to_its_end(guests_are_fetched):
    endless = "i=0; while :; do echo $((i += 1)); done"
    first = cli("record", "--system", "--timeout", "1", "--last", "1M", *SHELL, endless)
    again = cli("replay", "--no-export", "-o", "again", "trace.emutrace")
    assert (first.returncode, again.returncode) == (124, 124), again.stderr
    assert first.stdout == again.stdout


def test_a_recording_whose_recorder_was_killed_replays(guests_are_fetched):
    Path("words").write_text("read early\n")
    script = "cat words; while :; do usleep 1000; done"
    command = [*EMUTRACE, "record", "--system", "--copy", "words", *SHELL, script]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"read early\n"
        while not Path("trace.emutrace").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.02)
        process.kill()
    done = cli("replay", "--no-export", "trace.emutrace")
    assert done.returncode == 0 and "the same instructions" in done.stderr, done.stderr


@pytest.mark.parametrize(
    "place", [{"member": "../kernel", "offset": 0}, {"member": "payload", "offset": 2**40}]
)
def test_contents_stay_inside_their_archive(ledger, place):
    shutil.copy(ledger, "edited")
    with Path("edited").open("ab") as file:
        payload = chunks.pack(json.dumps(place).encode(), b"x")
        ChunkWriter(file, is_new=False).write(ChunkKind.CONTENTS, payload)
    assert len(ChunkReader(Path("edited")).of_kind(ChunkKind.CONTENTS)) > 1
    with pytest.raises(emutrace.EmutraceError, match="is damaged"):
        emutrace.open("edited").replay()


def test_another_recording_shows_the_command_to_use():
    recording = emutrace.run(["true", "a word"], export=False)
    for ask in (recording.replay, lambda: recording.who_wrote("main")):
        with pytest.raises(emutrace.EmutraceError, match="`emutrace record true 'a word'`"):
            ask()
