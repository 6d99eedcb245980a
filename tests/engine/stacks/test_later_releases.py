"""What a later release may add to a recording is skipped."""

import pytest

from emutrace.base.c import RecordKind
from emutrace.engine.engine import DamagedInput
from emutrace.engine.observers.slices import Slices
from tests.support.events import MARK_BYTES, SECTION, Machine, record


def slices(machine, state=None, cut=0):
    engine = machine.engine()
    observer = Slices(engine)
    if state:
        engine.restore(state)
    engine.run(machine.array(cut))
    engine.finish()
    return observer.take_rows().tolist()


def in_a_call(*between):
    machine = Machine().thread(1, "main").work(3).call("inner").work(2)
    machine.words += between
    return machine.work(1).back().syscall(39)


@pytest.mark.parametrize("kind", [RecordKind.PROCESS_IMAGE, 32, 127, 159])
def test_an_unknown_event_changes_nothing(kind):
    plain, later = in_a_call(), in_a_call(*record(kind, 5, "3I", 0, 1 << 31, 7))
    expected = slices(plain)
    assert len(expected) == 3
    assert slices(later) == expected


def test_a_known_event_may_be_longer_but_not_shorter():
    longer = in_a_call(*record(RecordKind.STAMP, 0, "QQI", 1, 1, 9))
    assert len(slices(longer)) == 3
    with pytest.raises(DamagedInput):
        in_a_call(*record(RecordKind.STAMP, 0, "Q", 1)).play()


def grown(state):
    """Give every row another field, and put an unknown section first."""
    out, at = state[:MARK_BYTES] + SECTION.pack(999, 4, 2) + bytes(8), MARK_BYTES
    while at < len(state):
        kind, size, count = SECTION.unpack_from(state, at)
        out += SECTION.pack(kind, size + 4, count)
        at += SECTION.size
        for _ in range(count):
            out += state[at : (at := at + size)] + b"more"
    return out


def test_a_checkpoint_may_have_more_sections_and_longer_rows():
    machine = Machine().thread(1, "main").work(3).call("inner").syscall(0, None)
    cut, saver = len(machine.words), machine.engine()
    saver.run(machine.array())
    machine.result(0).back()
    expected = slices(machine, saver.save(), cut)
    assert len(expected) == 3
    assert slices(machine, grown(saver.save()), cut) == expected
