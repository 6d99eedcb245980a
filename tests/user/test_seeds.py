"""`record --seed`: the seed chooses the order of threads, and time is virtual."""

import pytest

import emutrace
from emutrace import arch

GUESTS = [each.name for each in arch.ALL]
WAITED = (
    "sleep 0 100\npoll 0 200\nselect 0 300\nepoll 0 400\ntimed -110 501\nalarm -4 600\n"
    "post 0 700\nread 1 800\nwait 1 900\nspin 0 0\n"
)


@pytest.fixture
def races(build):
    return lambda guest="x86_64": build("schedule/races.c", guest, "-O1", "-static", "-pthread")


def recorded(command, seed):
    return emutrace.record(command, seed=seed, export=False, timeout=120)


def first_failure(command):
    runs = (recorded(command, seed) for seed in range(200))
    return next(each for each in runs if each.outcome.exit_status)


@pytest.mark.parametrize("guest", GUESTS)
def test_a_seed_loses_an_update_and_that_replays(races, guest):
    failing = first_failure([races(guest), "update"])
    assert failing.outcome.exit_status == 1
    assert failing.replay(output="again", export=False).outcome.exit_status == 1


def test_a_deadlock_ends_the_run_at_once(races):
    failing = first_failure([races(), "locks"])
    assert failing.outcome.deadlocked
    assert not failing.outcome.timed_out


def test_seeds_differ_and_each_repeats(races, capfd):
    def orders():
        for seed in range(5):
            assert recorded([races(), "correct"], seed).outcome.exit_status == 0
        return capfd.readouterr().out.split()

    first = orders()
    assert len(set(first)) > 2
    assert orders() == first


@pytest.mark.parametrize("guest", GUESTS)
def test_waits_take_virtual_time(build, guest, capfd):
    program = build("schedule/waits.c", guest, "-O1", "-static", "-pthread")
    recording = recorded([program], GUESTS.index(guest))
    assert capfd.readouterr().out == WAITED
    recording.replay(output="again", export=False)
