"""Who holds which lock, and who waits for one."""

import pytest

import emutrace
from emutrace.analysis.races.locks import final_locks
from emutrace.engine.engine import WHOLE_RUN
from emutrace.replay.programs.questions import ReplayingReader
from tests.support import MAIN_ARCHES, PROGRAMS


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_a_deadlock_shows_who_holds_each_lock(build, guest):
    program = build("races/stuck.c", guest, "-O1")
    stuck = emutrace.record([program], seed=1, export=False, timeout=120)
    assert stuck.outcome.deadlocked
    found = final_locks(ReplayingReader(stuck.reader, WHOLE_RUN, None))
    holders = {each.lock: each for each in found.held}
    assert {name: each.shared for name, each in holders.items()} == {"mutex": False, "table": True}
    lines = (PROGRAMS / "races/stuck.c").read_text().splitlines()
    caller = holders["mutex"].frames[-2]
    assert caller.function == "main"
    assert lines[caller.line - 1].strip() == "pthread_mutex_lock(&mutex);"
    assert {each.lock: each.tid for each in found.awaited} == {
        "mutex": holders["table"].tid,
        "table": holders["mutex"].tid,
    }
