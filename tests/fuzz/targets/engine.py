"""The stack machine, with every option: events in any order, and damaged states. Phrases must
give what their blocks give."""

from ctypes import c_size_t, c_uint, c_uint64, c_void_p

from emutrace.base import native
from emutrace.engine.engine import Engine, EngineOptions
from emutrace.engine.layouts import FunctionFlag, Inspect
from emutrace.format.code import STAND_INS
from emutrace.format.events import EventEncoder
from tests.fuzz import grammar

WATCHED, LONGEST = (), 600
CODE, ENCODER = grammar.made_up_code(), EventEncoder(has_accesses=False)
SWITCHES = ("slices", "syscalls", "syscall_stacks", "wall_times", "accesses", "fingerprint")
SWITCHES += ("block_counts", "call_sites", "clips_counts", "memory_notes", "placements")
SETTINGS_BYTES, VARIATIONS = 12, 30


def seeds(folder):
    for seed in range(20):
        yield bytes(
            [
                255 - 16 * (seed < 12),
                255,
                0,
                0,
                2 * seed & 24 | seed % 8 * (seed > 11),
                100,
                *[0] * 6,
            ]
        ) + grammar.sample(seed, seed % 2)


def check(data):
    settings = data[:SETTINGS_BYTES].ljust(SETTINGS_BYTES, b"\0")
    events = grammar.events_from(data[SETTINGS_BYTES:])
    cut = len(events) * settings[5] // 255
    early, late = grammar.words_of(events[:cut]), grammar.words_of(events[cut:])

    engine = _engine(settings)
    _shake(engine, grammar.words_of(events), int.from_bytes(settings[6:], "little"))
    _run(engine, early)
    _run(engine, late)
    engine.finish()
    if engine.takes_phrases and not settings[0] & 16:  # Phrases have no accesses.
        _check_phrases(engine, _engine(settings), early, late)
    _check_positions(engine)


def _shake(model, words, seed):
    shake = native.function(
        "shake_engine", None, c_void_p, c_uint, c_void_p, c_size_t, c_uint64, c_uint
    )
    shake(model._engine, model.inspects, words.ctypes.data, len(words), seed, VARIATIONS)


def _engine(settings):
    bits, start, length, more = int.from_bytes(settings[:2], "little"), *settings[2:5]
    window = {"start": start, "end": start + length} if length else {}
    sizes = {"tail": 4, "pins": 9, "fold_depth": 3, "tree_nodes": 20} if more & 8 else {}
    switches = {name: bool(bits >> at & 1) for at, name in enumerate(SWITCHES)}
    engine = Engine(CODE, EngineOptions(**window, **sizes, **switches, thread_stacks=True))
    engine.learn_code()
    engine.inspects = Inspect(more & 7)
    if more & 16:
        engine.flag(STAND_INS + 2, FunctionFlag.WATCHED)
        engine.total_sites()
    return engine


def _run(engine, words):
    while len(words):
        words = words[engine.run(words) :]
    engine.begin_open_slices()
    engine.keep_last_run()


def _check_phrases(by_blocks, engine, *batches):
    for words in batches:
        engine.run_phrases(ENCODER.add(words))
        engine.begin_open_slices()
    ENCODER.cut()
    engine.finish()
    assert engine.totals() == by_blocks.totals()
    for name in ("functions", "slices", "nodes", "call_sites", "block_runs", "thread_ends"):
        assert engine.peek(name).tolist() == by_blocks.peek(name).tolist(), name


def _check_positions(engine):
    for name in ("thread_stacks", "syscall_stacks", "seen_frames", "accesses"):
        rows = engine.take(name)
        places = rows[rows["block"] != 2**32 - 1]
        assert (places["block"] < grammar.BLOCKS).all() and (places["instruction"] < 3).all(), name
