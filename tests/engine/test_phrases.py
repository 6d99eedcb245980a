import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emutrace.base.c import RecordKind
from emutrace.engine.engine import DamagedInput
from emutrace.engine.layouts import SYNC_POINT, WAY_KEY
from emutrace.format.events import EventEncoder
from tests.support.events import Machine, random_run, record

OUTPUTS = ("functions", "slices", "nodes", "block_runs", "call_sites", "thread_ends", "ways")
QUESTIONS = [
    {},
    {"slices": True},
    {"tree_nodes": 64, "call_sites": True},
    {"block_counts": True},
    {"fingerprint": True},
    {"start": 50, "end": 300, "clips_counts": True, "block_counts": True, "slices": True},
]


def answers(engine):
    engine.finish()
    return engine.totals(), *(engine.peek(name).tolist() for name in OUTPUTS)


@given(st.lists(st.integers(0, 999), max_size=30), st.integers(1, 8), st.sampled_from(QUESTIONS))
def test_phrases_give_the_answers_that_single_blocks_do(choices, rounds, options):
    machine = random_run(choices * rounds)
    single, phrased = machine.engine(**options), machine.engine(**options)
    single.run(machine.array())
    phrased.run_phrases(EventEncoder(has_accesses=False).add(machine.array()))
    assert answers(phrased) == answers(single)


@given(st.lists(st.integers(0, 999), max_size=30), st.integers(0), st.sampled_from([0, 20_000]))
def test_phrases_give_the_ways_that_single_blocks_do(choices, seed, keys_of_one_block):
    """With so many keys, a way soon stops listing them."""
    machine, random = random_run(choices * 6), np.random.default_rng(seed)
    marks, keys = np.zeros(len(machine.code.blocks()), SYNC_POINT), np.ones(20_000, WAY_KEY)
    for field, limit in {"arrival": 2**63, "site": 9, "wants": 4, "offers": 4, "enters": 3}.items():
        marks[field] = random.integers(0, limit, len(marks))
    marks["keys"][random.integers(len(marks), size=8)] = keys_of_one_block
    single, phrased = machine.engine(), machine.engine()
    single.follow(marks, keys), phrased.follow(marks, keys)
    single.run(machine.array())
    phrased.run_phrases(EventEncoder(has_accesses=False).add(machine.array()))
    assert answers(phrased) == answers(single)
    assert len(single.peek("ways")) == 3
    assert (phrased.peek("way_events") == single.peek("way_events")).all()


@pytest.mark.parametrize(
    "words",
    [
        [0],
        record(RecordKind.PHRASE, 1, "I", 12345),
        record(RecordKind.PHRASE, 1),
        record(RecordKind.PHRASE, 1, "33I", *[0] * 33),
        record(RecordKind.PHRASE, 1, "2I", 0, 0)[:-1],
    ],
    ids=["undefined", "unknown block", "empty", "too long", "cut off"],
)
def test_a_phrase_that_makes_no_sense_is_damage(words):
    engine = Machine().thread(1, "main").work(1).engine()
    with pytest.raises(DamagedInput):
        engine.run_phrases(np.array(words, np.uint32))
