"""Small files that would cost much are refused, or read with a stated loss."""

import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
import zstandard

import emutrace
from emutrace.errors import BadRecording
from emutrace.store import chunks
from emutrace.store.chunks import ChunkReader, ChunkWriter, Kind
from emutrace.store.events import EventEncoder
from emutrace.wire import Kind as Event
from tests.fuzz.recordings import made_up_recording
from tests.fuzz.sealing import opened, sealed
from tests.support import EMUTRACE
from tests.support.events import Machine, record

MEMORY_CAP = 2 << 30  # Of address space.


@pytest.fixture
def toy():
    Path("intact").write_bytes(made_up_recording(Path(), 1, True))
    return Path("intact")


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    done = subprocess.run([*EMUTRACE, *arguments], preexec_fn=cap, capture_output=True, text=True)
    return done.returncode, done.stderr.splitlines()[-1]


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
    append(path, Kind.EVENTS, encoder.finish(), times)


@pytest.mark.parametrize("kind", [Kind.CODE, Kind.EVENTS])
def test_a_part_that_grows_too_much_is_not_unpacked(toy, kind):
    frame = zeros(1 << 30)
    append(toy, kind, (chunks.PART.pack(len(frame), 1 << 30) + frame) * 3)
    status, said = capped("report", toy)
    assert status == 2 and "damaged at byte" in said


def test_the_writer_pads_what_packs_too_well(toy):
    append(toy, Kind.CONSOLE, chunks.pack(chunks.to_json("a" * 1_000_000)))
    assert emutrace.open(toy).console == "a" * 1_000_000
    assert ChunkReader(toy).chunks[-1].size < 16_000


@pytest.mark.parametrize("depth", [33, 100_000])
def test_deep_json_is_refused(toy, depth):
    head, *rest = opened(toy)
    head.parts[0] = head.parts[0][:-1] + b',"later":' + b"[" * depth + b"]" * depth + b"}"
    toy.write_bytes(sealed([head, *rest]))
    with pytest.raises(BadRecording, match="damaged at byte 16:"):
        emutrace.open(toy)


def test_a_recording_of_endless_calls_is_refused():
    machine = Machine().thread(1, "f").call("f")
    path = machine.write(Path("calls"))
    append_events(path, machine.words[-1:] * (1 << 20), 1000)
    status, said = capped("report", path)
    assert path.stat().st_size < 1 << 20
    assert status == 2 and "8 million frames" in said


def test_forks_of_a_deep_stack_stop_copying_it():
    machine = Machine().thread(1, "f")
    for _ in range(10_000):
        machine.call("f")
    path = machine.write(Path("forks"))
    append_events(path, record(Event.FORK, 0, "I", 2) * 2000, 1)
    assert emutrace.open(path).overview.gaps > 1000


def test_a_stack_that_never_ends_starts_again_after_a_gap():
    machine = Machine().thread(1, "f").call("f")
    engine = machine.engine()
    engine.run(machine.array())
    calls = np.array(machine.words[-1:] * (1 << 16) + record(Event.STAMP, 0, "QQ", 0, 0), np.uint32)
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
    engine, words, sizes = machine.engine(syscalls=True, syscall_stacks=True), machine.array(), []
    while len(words):
        words = words[engine.run(words) :]
        sizes.append(len(engine.take("syscall_stacks")))
    assert sum(sizes) == 300 * 10_001 and max(sizes) < 1_100_000
