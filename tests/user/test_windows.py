"""--last, --start-at and --stop-at, and runs that repeat."""

import pytest

import emutrace
from tests.support import MAIN_ARCHES, call_trees, calls, cli
from tests.support.perfetto import loaded

NAMES = {"main", "run", "ticks", "first_mark", "second_mark", "beside"}


@pytest.fixture
def phases(build):
    def run(rounds, *arguments, guest="x86_64", **options):
        program = build("process/phases.c", guest, "-static")
        recording = emutrace.run([program, str(rounds), *arguments], **{"export": False, **options})
        assert recording.outcome.exit_status == 5 and recording.complete
        return recording

    return run


def innermost(recording, count):
    return [frame.function for frame in recording.stacks()[0].frames[-count:]]


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_last(phases, guest):
    recording = phases(1_000_000, guest=guest, last=500_000)
    assert 500_000 <= recording.overview.instructions < 1_000_000
    assert call_trees(recording, NAMES) == ["main\n  run\n    ticks"]
    assert sum(each.self for each in recording.profile()) == recording.overview.instructions
    assert recording.overview.end == phases(1_000_000, guest=guest).overview.end


def test_last_takes_bounded_space(phases):
    short, long = (phases(n, last=1000, mem=True).path.stat().st_size for n in (10**5, 10**6))
    assert long < short + 5000


def test_last_with_threads(phases):
    recording = phases(1_000_000, "threads", last=200_000, export=True)
    assert 200_000 <= recording.overview.instructions < 1_000_000
    assert all(tree.startswith(("main", "beside")) for tree in call_trees(recording, NAMES))
    with loaded("trace.pftrace") as query:
        ticks = query("select count(*) as n from slice where name = 'tick'")[0]["n"]
    assert 0 <= ticks - calls(recording)["tick"] <= 2  # The window may open inside one.


def test_last_of_a_shorter_run_is_all_of_it(phases):
    assert phases(10, last=10**9).fingerprint == phases(10).fingerprint


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_start_and_stop(phases, capfd, guest):
    recording = phases(1000, guest=guest, start_at="first_mark", stop_at="second_mark")
    assert capfd.readouterr().out == "finished\n"
    assert call_trees(recording, NAMES) == [
        "main\n  run\n    first_mark\n    ticks\n    second_mark"
    ]
    assert (calls(recording)["tick"], recording.outcome.losses) == (10, ())


def test_start_alone_and_stop_alone(phases):
    assert calls(phases(1000, start_at="second_mark"))["tick"] == 1000
    stopped = phases(1000, stop_at="second_mark", export=True)
    assert calls(stopped)["tick"] == 1010
    assert innermost(stopped, 3) == ["main", "run", "second_mark"]
    with loaded("trace.pftrace") as query:
        assert query("select count(*) as n from slice where name = 'tick'") == [{"n": 1010}]


def test_from_one_call_to_the_next(phases):
    assert calls(phases(1000, start_at="ticks", stop_at="ticks"))["tick"] == 1000


@pytest.mark.parametrize("arguments", [(), ("threads",)])
def test_snapshot(phases, arguments):
    recording = phases(2_000_000, *arguments, stop_at="second_mark", last=100_000)
    assert 100_000 <= recording.overview.instructions < 500_000
    assert calls(recording)["second_mark"] == 1
    assert innermost(recording, 3) == ["main", "run", "second_mark"]


@pytest.mark.parametrize("option", ["--start-at", "--stop-at"])
def test_unknown_function(build, option):
    done = cli("run", option, "first_mrak", build("process/phases.c"), "10")
    assert done.returncode == 5
    assert f"{option}: no function first_mrak ran: did you mean first_mark" in done.stderr
    for command in ("info", "report", "stack", "syscalls", "export"):
        assert cli(command, "trace.emutrace").returncode == 0


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_fingerprint_repeats_however_blocks_are_split(phases, guest):
    def fingerprint(rounds, variable, **options):
        recording = phases(rounds, guest=guest, environment={variable: "1"}, **options)
        return recording.fingerprint

    # The guest's start-up reads its environment, so all have a variable of one length.
    usual, stepped = "EMUTRACE_QEMU_SINGLESTOP", "EMUTRACE_QEMU_SINGLESTEP"
    assert fingerprint(100, usual) == fingerprint(100, usual) != fingerprint(101, usual)
    # Stepping, QEMU itself runs x86's `rep` once less, and the C library's start-up has one.
    window = {"start_at": "run"} if guest == "x86_64" else {}
    assert fingerprint(100, usual, **window) == fingerprint(100, stepped, **window)
