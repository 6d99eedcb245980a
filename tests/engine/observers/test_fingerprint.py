from emutrace.engine.observers.fingerprint import Fingerprint
from tests.support.events import Machine


def started():
    return Machine().thread(1, "main").work(1)


def fingerprint(machine):
    observer = Fingerprint(engine := machine.engine())
    machine.play(engine)
    return observer.take_rows()[0]


def test_the_fingerprint_ignores_where_blocks_are_split():
    whole = fingerprint(started().work(400))
    assert fingerprint(started().work(1).work(150).work(249)) == whole
    assert fingerprint(started().fault(instructions=500, executed=400)) == whole
    assert fingerprint(started().work(399)) != whole
