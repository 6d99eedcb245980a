"""The codec for events: whatever goes in comes out, and damaged columns do no harm."""

import struct
from contextlib import suppress

import zstandard

from emutrace.base.c import RecordKind
from emutrace.engine.engine import DamagedInput, Engine
from emutrace.format import chunks
from emutrace.format.events import (
    AccessFilter,
    DamagedEvents,
    EventEncoder,
    decode_events,
    decode_phrases,
)
from tests.fuzz import grammar
from tests.support.observers import attach

WATCHED, LONGEST = (), 600
CHANGE, CHANGES = struct.Struct("<BHBB"), 4  # Which column, where, how, and a value.
CODE, ENCODER = grammar.made_up_code(), EventEncoder(has_accesses=True)


def seeds(folder):
    for seed in range(10):
        yield CHANGE.pack(seed, seed, seed, 1) * CHANGES + grammar.sample(seed, seed % 2, 100) * 3


def check(data):
    changes = data[: CHANGES * CHANGE.size].ljust(CHANGES * CHANGE.size, b"\0")
    words = grammar.words_of(map(_as_stored, grammar.events_from(data[len(changes) :])))
    ENCODER.add(words)
    columns = list(_columns(ENCODER.finish()))
    assert decode_events(_guarded(columns), chunks.Buffers()).tobytes() == words.tobytes()

    for which, at, how, value in CHANGE.iter_unpack(changes):
        column = columns[which % len(columns)]
        at %= len(column) + 1
        column[at : at + (1, 1, 0, len(column))[how % 4]] = bytes([value] * (how % 4 != 1))
    engine = Engine(CODE)
    engine.learn_code()
    attach(engine, ["slices", "block_counts"] if changes[0] & 128 else ["slices"])
    with suppress(DamagedInput, DamagedEvents):
        engine.run_phrases(decode_phrases(_guarded(columns)[0], chunks.Buffers()))
    with suppress(DamagedEvents):
        decode_events(_guarded(columns), chunks.Buffers(), AccessFilter([range(1 << 30)], True))


def _as_stored(event):
    """Of an access's value, only as many bytes are kept as it has."""
    (word,) = struct.unpack_from("<I", event)
    if word >> 26 != 32 + RecordKind.ACCESS:
        return event
    return event[: 12 + (1 << (word >> 14 & 3))].ljust(len(event), b"\0")


def _columns(payload):
    while payload:
        end = chunks.PART.size + chunks.PART.unpack_from(payload)[0]
        yield bytearray(zstandard.decompress(payload[chunks.PART.size : end]))
        payload = payload[end:]


def _guarded(columns):
    buffers = chunks.Buffers()
    views = [buffers.get(name, len(column)) for name, column in enumerate(columns)]
    for view, column in zip(views, columns, strict=True):
        view[:] = column
    return views
