"""Small files that would cost much are refused, or read with a stated loss."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import zstandard

import emutrace
from emutrace.analysis.overview import build_overview
from emutrace.base import limits
from emutrace.base.c import RecordKind
from emutrace.base.errors import BadRecording
from emutrace.engine.observers.syscalls import Syscalls
from emutrace.format import chunks
from emutrace.format.chunks import ChunkKind, ChunkReader, ChunkWriter
from emutrace.format.events import EventEncoder
from emutrace.format.reader import RecordingReader
from tests.fuzz.recordings import made_up_recording
from tests.fuzz.sealing import invoke, opened, sealed
from tests.support.caps import capped
from tests.support.events import Machine, record


@pytest.fixture
def toy():
    Path("intact").write_bytes(made_up_recording(Path(), 1, True))
    return Path("intact")


def refusal(command, path, megabytes=300):
    with capped(megabytes):
        status, _, errors = invoke(*command.split(), str(path))
    assert status == 2
    return errors.splitlines()[-1]


@cache
def zeros(size):
    stream = zstandard.ZstdCompressor(1).compressobj()
    pieces = [stream.compress(bytes(1 << 20)) for _ in range(size >> 20)]
    return b"".join(pieces) + stream.flush()


def append(path, kind, payload, times=1):
    with path.open("ab") as file:
        for _ in range(times):
            ChunkWriter(file, is_new=False).write(kind, payload)


def append_events(path, words, times):
    encoder = EventEncoder(has_accesses=False)
    encoder.add(np.array(words, np.uint32))
    append(path, ChunkKind.EVENTS, encoder.finish(), times)


@pytest.mark.parametrize(
    ("kind", "size", "packed"),
    [
        (ChunkKind.CODE, 200 << 20, 3 << 20),
        (ChunkKind.EVENTS, 200 << 20, 2 << 20),
        (ChunkKind.EVENTS, 60 << 20, 59 << 10),
        (ChunkKind.EVENTS, 1025 << 20, 17 << 20),
    ],
)
def test_a_part_that_grows_too_much_is_not_unpacked(toy, kind, size, packed):
    frame = zeros(size) + limits.padding(len(zeros(size)), packed)
    append(toy, kind, chunks.PART.pack(len(frame), size) + frame)
    assert "damaged at byte" in refusal("report", toy)


def test_a_part_within_the_limits_may_still_find_no_room(toy):
    append(toy, ChunkKind.CONSOLE, chunks.pack(b'"' + b"a" * (80 << 20) + b'"'))
    assert "out of memory" in refusal("info --console", toy, 200)


def test_the_writer_pads_what_packs_too_well(toy):
    append(toy, ChunkKind.CONSOLE, chunks.pack(chunks.to_json("a" * 1_000_000)))
    assert emutrace.open(toy).console == "a" * 1_000_000
    assert ChunkReader(toy).chunks[-1].size < 16_000


def test_the_writer_pads_a_loop():
    machine = Machine().thread(1, "f").work(1)
    path = machine.write(Path("loop"))
    append_events(path, machine.words[-1:] * (1 << 23), 1)
    assert emutrace.open(path).overview.instructions == 1 + (1 << 23)
    assert 512 < ChunkReader(path).chunks[-1].size < 600


@pytest.mark.parametrize("depth", [33, 100_000])
def test_deep_json_is_refused(toy, depth):
    head, *rest = opened(toy)
    head.parts[0] = head.parts[0][:-1] + b',"later":' + b"[" * depth + b"]" * depth + b"}"
    toy.write_bytes(sealed([head, *rest]))
    with capped(32), pytest.raises(BadRecording, match="damaged at byte 16:"):
        emutrace.open(toy)


def test_a_recording_of_endless_calls_is_refused():
    machine = Machine().thread(1, "f").call("f")
    path = machine.write(Path("calls"))
    append_events(path, machine.words[-1:] * (1 << 20), 1000)
    assert path.stat().st_size < 1 << 20
    assert "8 million frames" in refusal("report", path, 1500)


def test_too_many_threads_are_refused():
    path = Machine().thread(1, "f").work(1).write(Path("threads"))
    forks = [
        word
        for process_image in range(65_536)
        for word in record(RecordKind.FORK, 0, "I", 2 + process_image)
    ]
    append_events(path, forks, 1)
    assert "more than 65,536 threads" in refusal("info", path)


def test_only_the_last_threads_that_were_killed_keep_their_stacks():
    machine = Machine().thread(1, "f").work(1)
    path, block = machine.write(Path("killed")), machine.words[-1]
    tasks = (record(RecordKind.TASK, 1, "IIII", 1, 100, tid, 8) for tid in range(2, 66_000))
    end = record(RecordKind.END, 1, "Q", 0)
    append_events(path, [word for task in tasks for word in (*task, block, *end)], 1)
    with capped(300):
        kept = build_overview(RecordingReader(path), None).final_stacks({})
    assert {each["tid"] for each in kept} == {1, *range(66_000 - 65_535, 66_000)}


def test_a_name_of_endless_templates_can_be_searched():
    path = Machine().thread(1, "a<" * 200_000 + ">" * 200_000).work(1).write(Path("name"))
    assert "no function <a ran" in refusal("report --callers <a", path)


def returns_to_nowhere(depth):
    """Give a deep stack, and two blocks each of which has all of it searched."""
    machine = Machine().thread(1, "f", registers=False).call("f").call("f")
    machine.words += machine.words[-1:] * depth
    for function in "gh":
        machine.now.returns.append((function, 0))
        machine.tail_call(function).back()
    return machine, [machine.words[-5], machine.words[-2]]


@pytest.mark.parametrize(
    "command", ["info", "export -o out", "stack --at 900k", "dump --from 900k"]
)
def test_endless_searches_are_refused(command, monkeypatch):
    monkeypatch.setattr(limits, "most_effort", lambda size: 1 << 25)  # The true one takes seconds.
    machine, returns = returns_to_nowhere(10_000)
    append_events(path := machine.write(Path("searches")), returns * (1 << 19), 1)
    assert "too long a search" in refusal(command, path)


def test_the_engine_takes_breaks_in_which_an_interrupt_is_heard():
    machine, returns = returns_to_nowhere(100_000)
    engine, words = machine.engine(), np.array(returns * 50_000, np.uint32)
    engine.run(machine.array())
    assert 0 < engine.run(words, len(words)) < 3000
    assert 1 << 26 <= engine.state.effort < 1 << 29


def test_the_last_process_that_a_run_may_have():
    machine = Machine().thread(1, "f", process_image=limits.MOST_PROCESS_IMAGES - 1).work(7)
    path = str(machine.write(Path("last")))
    with capped(400):
        assert invoke("export", "-f", "folded", "-o", "out", path)[0] == 0
    assert Path("out").read_text() == "toy;f 7\n"


def test_forks_of_a_deep_stack_stop_copying_it():
    machine = Machine().thread(1, "f")
    for _ in range(10_000):
        machine.call("f")
    path = machine.write(Path("forks"))
    append_events(path, record(RecordKind.FORK, 0, "I", 2) * 2000, 1)
    with capped(1500):
        assert emutrace.open(path).overview.gaps > 1000


def test_a_stack_that_never_ends_starts_again_after_a_gap():
    machine = Machine().thread(1, "f").call("f")
    engine = machine.engine()
    engine.run(machine.array())
    calls = np.array(
        machine.words[-1:] * (1 << 16) + record(RecordKind.STAMP, 0, "QQ", 0, 0), np.uint32
    )
    with capped(600):
        for _ in range(70):
            engine.run(calls)
    totals = engine.totals()
    assert (totals.gaps, totals.guessed_frames, totals.instructions) == (1, 1, 70 * 65536 + 1)
    assert not engine.is_overgrown


def test_deep_stacks_of_many_syscalls_come_out_a_few_at_a_time():
    machine = Machine().thread(1, "f")
    for _ in range(10_000):
        machine.call("f")
    for _ in range(300):
        machine.syscall(1)
    engine, words, sizes = machine.engine(), machine.array(), []
    syscalls = Syscalls(engine, with_stacks=True)
    while len(words):
        words = words[engine.run(words) :]
        sizes.append(len(syscalls.take_stacks()))
    assert sum(sizes) == 300 * 10_001 and max(sizes) < 1_100_000
