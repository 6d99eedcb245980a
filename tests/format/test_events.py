import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emutrace.base.c import RecordKind
from emutrace.base.output import Output
from emutrace.format.chunks import Buffers, ChunkKind, ChunkReader, ChunkWriter
from emutrace.format.events import (
    DamagedEvents,
    EventEncoder,
    decode_events,
    decode_phrases,
    spell_out,
)
from tests.support.events import record


def access(detail, address, value):
    return record(RecordKind.ACCESS, detail, "QQ", address, value % 256 ** (1 << (detail >> 1 & 3)))


WORD, ADDRESS = st.integers(0, 2**32 - 1), st.integers(0, 2**64 - 1) | st.integers(4000, 4100)
EVENTS = st.one_of(
    st.integers(0, 4).map(lambda block: [block]),
    st.sampled_from([0xDFFF, 0xE000, 0xFFFF, 0x1FFEFFFF, 0x1FFF0000]).map(lambda block: [block]),
    st.builds(access, st.sampled_from([0, 1, 2, 5, 6, 7, 8191]), ADDRESS, ADDRESS),
    st.builds(record, st.just(RecordKind.DATA), st.just(0), st.just("II"), WORD, WORD),
)
CHUNKS = st.lists(st.lists(st.lists(EVENTS, min_size=1), min_size=1, max_size=3), max_size=3)


def flat(events):
    return [word for event in events for word in event]


def store(path, chunks):
    encoder = EventEncoder(has_accesses=True)
    with Output(path) as output:
        writer = ChunkWriter(output)
        for batches in chunks:
            for batch in batches:
                encoder.add(np.array(flat(batch), np.uint32))
            writer.write(ChunkKind.EVENTS, encoder.finish())
        output.publish()
    return ChunkReader(path)


def test_each_chunk_decodes_alone_with_or_without_its_accesses(tmp_path):
    @given(CHUNKS)
    def check(chunks):
        reader = store(tmp_path / "events", chunks)
        for chunk, batches in reversed(list(zip(reader.chunks, chunks, strict=True))):
            events, parts = flat(batches), reader.unpack(chunk, Buffers())
            assert decode_events(parts, Buffers()).tolist() == flat(events)
            others = [each for each in events if each[0] >> 26 != 32 + RecordKind.ACCESS]
            assert decode_events(parts[:1], Buffers()).tolist() == flat(others)

    check()


@pytest.mark.parametrize("column", [0, 2, 3, 4])
def test_a_column_that_ends_early_is_damage(tmp_path, column):
    events = [each for i in range(9) for each in ([3], access(7, i**9, 7**i))]
    reader = store(tmp_path / "events", [[[*events, [0x12345]]]])
    parts = reader.unpack(reader.chunks[0], Buffers())
    parts[column] = parts[column][:-2]
    with pytest.raises(DamagedEvents):
        decode_events(parts, Buffers())


def test_long_runs_of_small_ids_survive_a_large_one_anywhere(tmp_path):
    for place in range(100):
        words = [[0x12345 if at == place else at] for at in range(100)]
        reader = store(tmp_path / "runs", [[words]])
        parts = reader.unpack(reader.chunks[0], Buffers())
        assert decode_events(parts, Buffers()).tolist() == flat(words)


def test_more_paths_than_a_chunk_can_number_survive(tmp_path):
    blocks = np.random.default_rng(1).integers(0, 2**31, 1_000_000).tolist()
    words = blocks + blocks[-5000:] + blocks[:5000]
    reader = store(tmp_path / "paths", [[[words]]])
    phrased = decode_phrases(reader.unpack(reader.chunks[0], Buffers())[0], Buffers())
    assert [word for piece in spell_out(phrased, Buffers()) for word in piece.tolist()] == words


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=200), st.integers(0, 40))
def test_a_loop_takes_one_word_for_many_blocks_however_it_is_entered(loop, entry):
    words = np.array([*range(entry), *loop * (100_000 // len(loop))], np.uint32)
    assert len(EventEncoder(has_accesses=False).add(words)) < len(words) / 8


def test_a_walk_over_an_array_takes_next_to_no_room(tmp_path):
    walk = [e for i in range(50_000) for e in ([3], access(7, 2**40 + 8 * i, 5))]
    assert store(tmp_path / "walk", [[walk]]).chunks[0].size < 500
