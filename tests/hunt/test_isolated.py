"""The trials of a program: what they can reach, and that they repeat."""

import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from emutrace.base.text import say_nothing
from emutrace.hunt.isolated import TrialRunner
from emutrace.hunt.options import HuntOptions


@pytest.fixture
def runner_of():
    with ExitStack() as held:
        yield lambda *words, **options: TrialRunner(
            HuntOptions(words, **options), held, say_nothing
        )


@pytest.fixture
def races(build):
    return build("schedule/races.c", "x86_64", "-O1", "-static", "-pthread")


def output_of(runner, seed=1):
    seen = runner.run(runner.plan(seed)).behaviour
    assert not seen.has_failed, seen
    return seen.stdout


def test_a_trial_sees_our_files_and_changes_only_its_own(runner_of):
    Path("kept").write_text("ours\n")
    Path("removed").touch()
    script = "echo theirs >>kept && rm removed && mkdir new /dev/shm/new && cat kept"
    runner = runner_of("sh", "-c", script)
    assert output_of(runner, 1) == output_of(runner, 2) == "ours\ntheirs\n"
    assert Path("kept").read_text() == "ours\n"
    assert Path("removed").exists()
    assert not Path("new").exists()


def test_a_trial_gets_only_the_variables_that_it_is_given(runner_of, monkeypatch):
    monkeypatch.setenv("UNGIVEN", "not for trials")
    monkeypatch.setenv("TAKEN", "taken from ours")
    script = 'echo $GIVEN ${#TAKEN} $$; ! grep -qs "UNGIVE[N]" /proc/[0-9]*/environ'
    runner = runner_of("sh", "-c", script, env=["GIVEN=given", "TAKEN"])
    assert output_of(runner, 1) == output_of(runner, 2) == "given 15 3\n"


def test_a_trial_reaches_its_own_servers_and_not_ours(runner_of, build):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as local:
        local.bind("server")
        local.listen()
        program = build("schedule/connects.c", "x86_64", "-static")
        runner = runner_of(program, str(tcp.getsockname()[1]), "server")
        assert output_of(runner) == "port -1\npath -1\nown port 0\n"


def test_a_failure_repeats_with_its_switches_and_when_recorded(runner_of, races):
    runner = runner_of(races, "update")
    trials = (runner.run(runner.plan(seed)) for seed in range(200))
    failing = next(each for each in trials if each.behaviour.has_failed)
    plan = runner.plan(failing.seed)
    for each in (plan, plan._replace(fixed=failing.switches)):
        result, recorded = runner.record(each, "failing")
        for again in (runner.run(each), recorded):
            assert again.behaviour == failing.behaviour
            assert [x.end for x in again.switches] == [x.end for x in failing.switches]
        assert result.recording.outcome.exit_status == 1
    assert not runner.run(plan._replace(fixed=[])).behaviour.has_failed


def test_a_timeout_is_in_virtual_time(runner_of):
    assert output_of(runner_of("sleep", "4000", timeout=5000)) == ""
    runner = runner_of("sleep", "6000", timeout=5000)
    assert runner.run(runner.plan(1)).behaviour.outcome.timed_out


def test_a_leak_check_passes(runner_of, build):
    program = build("schedule/races.c", "x86_64", "-fsanitize=address", "-pthread")
    assert sorted(output_of(runner_of(program, "correct")).strip()) == [*"aaaabbbb"]


def test_long_output_keeps_its_end(runner_of):
    assert output_of(runner_of("seq", "100000")).endswith("\n99999\n100000\n")


def test_a_forked_trial_goes_as_one_with_a_start_of_its_own(runner_of, example):
    shared, program = (runner_of(example("race", "x86_64")) for _ in range(2))
    for runner in (shared, program):
        runner.survey()
    forked = [shared.run(shared.plan(seed)) for seed in range(8)]
    assert len({str(each.switches) for each in forked}) > 4
    for each in forked[-3:]:
        _, alone = program.record(program.plan(each.seed), "alone")
        assert (alone.behaviour, alone.switches) == (each.behaviour, each.switches)
        assert alone.nanoseconds == each.nanoseconds


def test_sockets_timers_and_stopped_processes_keep_to_virtual_time(runner_of, build):
    runner = runner_of(build("schedule/corners.c", "x86_64", "-pthread"), timeout=9000)
    for seed in range(4):
        assert output_of(runner, seed).splitlines() == [
            *("start 0 0", "tcp 18 0", "receive -11 1000", "queue -110 1000", "stopped 7 0"),
            *("exec 0 0", "timerfd 8 1000", "timerfd 8 1000", "timer 14 1000"),
        ]
