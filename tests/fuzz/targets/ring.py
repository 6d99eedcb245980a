"""The drain, after a guest has scribbled over what the plugin wrote. What it passes on must be fit
to store and to replay."""

import struct
from array import array
from functools import cache
from pathlib import Path

from emutrace.base.c import RecordKind
from emutrace.capture.drain import Drain
from emutrace.engine.engine import Engine
from emutrace.format import wire
from emutrace.format.events import EventEncoder
from tests.fuzz import grammar, mutations
from tests.support.rings import PROCESS_IMAGE, Writer, compile_writer

WATCHED, LONGEST = (), 300
SCRIBBLE, SCRIBBLES = struct.Struct("<BHBQ"), 4  # Which part, where, how, and a value.
THREADS, MOST_WORDS = 2, 1 << 24
CODE, IDS = grammar.made_up_code(), array("I", range(grammar.BLOCKS))
NOTE = struct.pack("<I28x", wire.header(RecordKind.MAP, 0, 7))
CONTROLLERS_OWN = (RecordKind.STREAM, RecordKind.END)


def seeds(folder):
    for part in range(14):
        scribbles = SCRIBBLE.pack(part, 4 * part, part, 1 << part) + bytes(3 * SCRIBBLE.size)
        yield scribbles + grammar.sample(part, part % 2, 100)


def check(data):
    scribbles = data[: SCRIBBLES * SCRIBBLE.size].ljust(SCRIBBLES * SCRIBBLE.size, b"\0")
    events = grammar.events_from(data[len(scribbles) :])
    events = [each for each in events if len(each) < 8 or each[3] >> 2 & 31 not in CONTROLLERS_OWN]
    engine, encoder, words = Engine(CODE), EventEncoder(has_accesses=True), 0
    engine.learn_code()
    with Drain() as drain, writer_here().attached(drain) as writer:
        drain.set_ids(PROCESS_IMAGE, IDS)
        drain.mute(bytes(block % 2 for block in IDS))
        for thread in range(THREADS):
            writer.start(2 * NOTE + b"".join(events[thread::THREADS]))
            writer.is_done(waits=True)
        _scribble(writer.parts_in_use(THREADS), scribbles)
        for _ in range(2):
            notes = drain.notes()
            assert b"".join(mutations.split_events(notes)) == notes
            for batch in drain.events(1, False):
                assert engine.run(batch) == len(batch)
                encoder.add(batch)
                assert (words := words + len(batch)) < MOST_WORDS


def _scribble(parts, scribbles):
    for which, at, how, value in SCRIBBLE.iter_unpack(scribbles):
        part, size = parts[which % len(parts)], (0, 1, 4, 8)[how % 4]
        if size and len(part) >= size:
            at = at % (len(part) // size) * size
            old = int.from_bytes(part[at : at + size], "little")
            new = (value, old ^ value, old + value % 256, old - value % 256)[how // 4 % 4]
            part[at : at + size] = (new % 256**size).to_bytes(size, "little")


@cache
def writer_here():
    return Writer(compile_writer(Path.cwd()))
