"""The plugin's writer against the controller's drain, with no QEMU between them."""

import random
import struct
from array import array

import numpy as np
import pytest

from emutrace.base.c import RecordKind
from emutrace.capture.drain import Drain
from emutrace.format import wire
from tests.fuzz.mutations import split_events
from tests.support.events import record
from tests.support.rings import PROCESS_IMAGE, Writer, compile_writer

THREADS = 36  # The last few get short rings, which fill up and wrap.
IDS = array("I", range(1000, 1100))


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    return Writer(compile_writer(tmp_path_factory.mktemp("writer")))


def script_for(thread, dice):
    """Give the events and the notes, and both in the order of writing."""
    events, notes, both = [], [], []
    for step in range(dice.choice((1, 10, 100 * (thread >= THREADS - 6)))):
        size = dice.choice((1, 2, 40, 1000, dice.randrange(1, 4000)))
        if dice.random() < 0.3:
            new = [record(RecordKind.MAP, 0, f"8xIII{4 * size}x", PROCESS_IMAGE, thread, step)]
            notes += new
        else:
            new = dice.choice(
                (
                    [[dice.randrange(len(IDS))] for _ in range(size // 10 + 1)],
                    [
                        record(
                            RecordKind.DATA, step, f"I{4 * size}s", size, dice.randbytes(4 * size)
                        )
                    ],
                    [record(RecordKind.ACCESS, step, "QQ", step, thread)] * 3,
                    [record(RecordKind.STAMP, 0, "QQ", 0, 0)],
                )
            )
            events += new
        both += new
    name = record(RecordKind.FORK, 0, "I", thread)
    return [name, *events], notes, [name, *both]


def packed(items):
    return np.array([word for item in items for word in item], np.uint32).tobytes()


def kind_of(item):
    return item[3] >> 2 & 31 if item[3] >> 7 else None


@pytest.mark.parametrize("seed", range(3))
def test_all_that_is_written_arrives_once_and_in_order(writer, seed):
    dice, notes, batches = random.Random(seed), [], []
    scripts = [script_for(thread, dice) for thread in range(THREADS)]
    with Drain() as drain, writer.attached(drain):
        drain.set_ids(PROCESS_IMAGE, IDS)
        for _, _, script in scripts:
            writer.start(packed(script))
        is_last_round = False
        while not is_last_round:
            drain.sleep(dice.choice((0, 1, 50)))
            is_last_round = writer.is_done()
            notes += wire.records(drain.notes())
            batches += (
                each.tobytes() for each in drain.events(dice.choice((1, 1 << 20)), seed % 2)
            )
        assert not drain.status().damages

    streams, ended, stamps = {}, [], []
    for item in (item for batch in batches for item in split_events(batch)):
        if kind_of(item) == RecordKind.STREAM:
            stream = item[4:]
        elif kind_of(item) == RecordKind.END:
            ended.append(streams.pop(stream))
        elif kind_of(item) != RecordKind.STAMP:
            streams.setdefault(stream, []).append(item)
        elif any(item[4:]):  # The drain adds blank ones.
            stamps.append(struct.unpack_from("<Q", item, 4)[0])
    assert not streams and len(stamps) == len(set(stamps))
    for thread, (events, own_notes, _) in enumerate(scripts):
        renamed = ([IDS[each[0]]] if len(each) == 1 else each for each in events)
        wanted = [
            item for item in split_events(packed(renamed)) if kind_of(item) != RecordKind.STAMP
        ]
        assert [each for each in ended if each[0] == wanted[0]] == [wanted]
        found = [payload[8:] for _, _, payload in notes if payload[12] == thread]
        assert found == [packed([each])[12:] for each in own_notes]


def test_pieces_that_wait_together_go_out_by_their_stamps(writer):
    script = packed([[7], record(RecordKind.STAMP, 0, "QQ", 0, 0)] * 2000)
    with Drain() as drain, writer.attached(drain):
        drain.set_ids(PROCESS_IMAGE, IDS)
        for _ in range(4):
            writer.start(script)
        writer.is_done(waits=True)
        drain.notes()
        items = split_events(b"".join(each.tobytes() for each in drain.events(1, False)))
    stamps = [
        struct.unpack_from("<QQ", each, 4) for each in items if kind_of(each) == RecordKind.STAMP
    ]
    assert [sequence for sequence, time in stamps if time] == list(range(4 * 2001))
