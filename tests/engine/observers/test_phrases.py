"""An observer's answer depends neither on the form of the events nor on other observers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emutrace.base.c import RecordKind, SyncKey, SyncPoint
from emutrace.engine.engine import WHOLE_RUN, DamagedInput, Window
from emutrace.engine.observers.paths import Paths
from emutrace.format.events import EventEncoder
from tests.support.events import Machine, random_run, record
from tests.support.observers import OBSERVERS, answers, as_lists, attach, steps_of

CHOICES = st.lists(st.integers(0, 999), max_size=30)
WINDOWS = st.sampled_from([WHOLE_RUN, Window(50, 300, clips_counts=True)])


def run(engine, machine, in_phrases):
    if in_phrases:
        engine.run_phrases(EventEncoder(has_accesses=False).add(machine.array()))
    else:
        engine.run(machine.array())


def ask(machine, window, names, in_phrases):
    attached = attach(engine := machine.engine(window), names)
    run(engine, machine, in_phrases)
    return {**as_lists(answers(engine, attached)), "totals": bytes(engine.totals())}


@given(CHOICES, st.integers(1, 8), WINDOWS)
def test_each_alone_on_phrases_gives_what_all_together_do_on_blocks(choices, rounds, window):
    machine = random_run(choices * rounds)
    together = ask(machine, window, OBSERVERS, in_phrases=False)
    for names in ([], *zip(OBSERVERS)):
        alone = ask(machine, window, names, in_phrases=True)
        assert alone == {name: together[name] for name in alone}


@given(CHOICES, st.integers(1, 8))
def test_steps_hold_each_instruction_once(choices, rounds):
    machine = random_run(choices * rounds)
    phrased = EventEncoder(has_accesses=False).add(machine.array())
    steps = steps_of(engine := machine.engine(), phrased).rows
    unrun = np.maximum(steps["unrun"], 1) - 1
    assert steps["instructions"].sum() - unrun.sum() == engine.totals().instructions


@given(CHOICES, st.integers(0), st.sampled_from([0, 20_000]))
def test_phrases_give_the_paths_that_single_blocks_do(choices, seed, keys_of_one_block):
    """With so many keys, a path soon stops listing them."""
    machine, random = random_run(choices * 6), np.random.default_rng(seed)
    points = np.zeros(len(machine.code.blocks()), SyncPoint.dtype)
    for field, limit in {"arrival": 2**63, "site": 9, "wants": 4, "offers": 4, "enters": 3}.items():
        points[field] = random.integers(0, limit, len(points))
    points["keys"][random.integers(len(points), size=8)] = keys_of_one_block

    def follow(in_phrases):
        paths = Paths(engine := machine.engine(), points, np.ones(20_000, SyncKey.dtype))
        run(engine, machine, in_phrases)
        engine.finish()
        return paths.take_summaries(), paths.take_steps()

    single, phrased = follow(False), follow(True)
    assert len(single[0]) == 3
    assert all(map(np.array_equal, single, phrased))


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
