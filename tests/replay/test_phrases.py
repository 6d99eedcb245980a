import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emutrace.replay.engine import DamagedInput
from emutrace.store.events import EventEncoder
from emutrace.wire import Kind
from tests.support.events import Machine, random_run, record

OUTPUTS = ("functions", "slices", "nodes", "block_runs", "call_sites", "thread_ends")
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


@pytest.mark.parametrize(
    "words",
    [
        [0],
        record(Kind.PHRASE, 1, "I", 12345),
        record(Kind.PHRASE, 1),
        record(Kind.PHRASE, 1, "33I", *[0] * 33),
        record(Kind.PHRASE, 1, "2I", 0, 0)[:-1],
    ],
    ids=["undefined", "unknown block", "empty", "too long", "cut off"],
)
def test_a_phrase_that_makes_no_sense_is_damage(words):
    engine = Machine().thread(1, "main").work(1).engine()
    with pytest.raises(DamagedInput):
        engine.run_phrases(np.array(words, np.uint32))
