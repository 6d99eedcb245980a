"""The stack machine, with any observers: events in any order, and damaged states. Phrases must
give what their blocks give."""

import ctypes

import numpy as np

from emutrace.base import c, native
from emutrace.engine.engine import WHOLE_RUN, Engine, Window
from emutrace.engine.observers.slices import Slices
from emutrace.format.events import EventEncoder
from tests.fuzz import grammar
from tests.support.observers import OBSERVERS, answers, as_lists, attach, steps_of

WATCHED, LONGEST = (), 600
CODE, ENCODER = grammar.made_up_code(), EventEncoder(has_accesses=False)
WITH_ACCESSES = {"accesses", "instruction_runs", "memory_steps"}  # Phrases have none.
SETTINGS_BYTES, VARIATIONS = 12, 30


def seeds(folder):
    for seed in range(20):
        chosen = 1 << seed % 16 if seed % 2 else 0xFFFF if seed > 11 else 0x87FF
        settings = [*chosen.to_bytes(2, "little"), 0, 0, seed & 2, 100, *[0] * 6]
        yield bytes(settings) + grammar.sample(seed, seed % 3 == 1)


def check(data):
    settings = data[:SETTINGS_BYTES].ljust(SETTINGS_BYTES, b"\0")
    events = grammar.events_from(data[SETTINGS_BYTES:])
    cut = len(events) * settings[5] // 255
    batches = grammar.words_of(events[:cut]), grammar.words_of(events[cut:])

    _shake(*_engine(settings), grammar.words_of(events), int.from_bytes(settings[6:], "little"))
    found, totals = _ask(settings, batches, in_phrases=False)
    if WITH_ACCESSES.isdisjoint(found):
        phrased, phrased_totals = _ask(settings, batches, in_phrases=True)
        assert (as_lists(phrased), phrased_totals) == (as_lists(found), totals)
    for name, arrays in found.items():
        for rows in arrays:
            _check_rows(name, rows)
    phrased = ENCODER.add(grammar.words_of(events))
    ENCODER.cut()
    steps_of(_engine(bytes(SETTINGS_BYTES))[0], phrased)


def _engine(settings):
    bits, start, length, more = int.from_bytes(settings[:2], "little"), *settings[2:5]
    engine = Engine(CODE, Window(start, start + length, bool(more & 1)) if length else WHOLE_RUN)
    engine.learn_code()
    names = [name for at, name in enumerate(OBSERVERS) if bits >> at & 1]
    if more & 2 and "slices" in names:
        slices = Slices(engine, fold_depth=3, tail_size=4, pins=9)
        return engine, {"slices": slices, **attach(engine, names[1:])}
    return engine, attach(engine, names)


def _shake(model, attached, words, seed):
    layouts = []
    for each in model.observers:
        start, vectors = ctypes.addressof(each.state), native.vectors_of(each.state)
        offsets = [ctypes.addressof(vector) - start for vector in vectors]
        layouts += [ctypes.sizeof(each.state), len(offsets), *offsets]
    table, wide = np.array(layouts, np.uint64), ctypes.c_uint64
    given = (table.ctypes.data, "slices" in attached, words.ctypes.data, len(words), seed)
    shake = ctypes.CDLL(native.LIBRARY).shake_engine
    shake(ctypes.byref(model.state), *map(wide, given), VARIATIONS)


def _ask(settings, batches, in_phrases):
    engine, attached = _engine(settings)
    for batch in batches:
        words = ENCODER.add(batch) if in_phrases else batch
        while len(words):
            words = words[(engine.run_phrases if in_phrases else engine.run)(words) :]
        if "slices" in attached:
            attached["slices"].begin_open(engine)
    ENCODER.cut()
    return answers(engine, attached), bytes(engine.totals())


def _check_rows(name, rows):
    columns = rows.dtype.names or ()
    if "block" in columns:
        places = rows[rows["block"] != c.NO_BLOCK]
        assert (places["block"] < grammar.BLOCKS).all() and (places["instruction"] < 3).all(), name
    for column in {"self", "total"}.intersection(columns):  # None went below zero.
        assert (rows[column].astype(np.uint64) < 1 << 20).all(), name
