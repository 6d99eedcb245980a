import os

import pytest

import emutrace
from emutrace.analysis.profile import costs
from emutrace.base.errors import BadRecording
from emutrace.engine.playback import Playback
from emutrace.format.chunks import FORMAT_VERSION, MAGIC, SIGNATURE, ChunkKind, ChunkReader
from emutrace.format.reader import RecordingReader
from tests.support.events import random_run


@pytest.fixture
def stored(tmp_path):
    marks = []
    machine = random_run([7 * step * step % 997 for step in range(300)], marks)
    return machine.write(tmp_path / "toy.emutrace", marks[50::50])


def test_a_file_cut_anywhere_opens_up_to_its_last_whole_chunk(stored, tmp_path):
    whole, chunks, cut = stored.read_bytes(), ChunkReader(stored).chunks, tmp_path / "cut"
    counts = [0]
    for size in [*range(chunks[0].offset + chunks[0].size, len(whole), 7), len(whole)]:
        cut.write_bytes(whole[:size])
        assert ChunkReader(cut).chunks == [c for c in chunks if c.offset + c.size <= size]
        recording = emutrace.open(cut)
        assert not recording.complete
        counts.append(recording.overview.instructions)
    assert counts == sorted(counts)
    assert len(set(counts)) == 1 + len(ChunkReader(stored).of_kind(ChunkKind.EVENTS))


def test_a_flipped_bit_in_a_chunk_is_named(stored):
    data, chunk = bytearray(stored.read_bytes()), ChunkReader(stored).of_kind(ChunkKind.EVENTS)[2]
    data[chunk.offset + 20] ^= 1
    stored.write_bytes(data)
    with pytest.raises(BadRecording, match=f"damaged at byte {chunk.offset - 24}:"):
        emutrace.open(stored).profile()


def test_a_later_format_is_refused(stored):
    stored.write_bytes(SIGNATURE.pack(MAGIC, FORMAT_VERSION + 1))
    with pytest.raises(BadRecording, match="upgrade emutrace"):
        emutrace.open(stored)


def test_seeking_starts_at_the_last_checkpoint_before_the_time(stored):
    reader = RecordingReader(stored)
    checkpoints, events = (
        reader.file.of_kind(kind) for kind in (ChunkKind.CHECKPOINT, ChunkKind.EVENTS)
    )
    assert reader.seek(0) == (None, events)
    assert reader.seek(checkpoints[2].time + 1) == (checkpoints[2], events[3:])


@pytest.mark.parametrize("cores", [2, 3, 4])
def test_stretches_replayed_side_by_side_add_up_to_the_whole(stored, monkeypatch, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(cores))
    reader = RecordingReader(stored)
    assert len(reader.divide(cores)) > 1
    assert emutrace.open(stored).profile() == costs(Playback(reader).run())
