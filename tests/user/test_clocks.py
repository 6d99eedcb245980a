"""A thread's clock jumps where it waited for another, as far as that one's, and nowhere else."""

import json
from pathlib import Path

import numpy as np
import pytest

import emutrace
from emutrace.capture import recorder
from tests.support import MAIN_ARCHES, MORE_ARCHES
from tests.support.perfetto import loaded

WAYS = ("pipe", "socket_pair", "tcp", "eventfd", "futex", "full_pipe", "epoll", "signal")
AHEAD = 15_000_000  # The thread that nobody waits for gets at least this far.


def calls(recording, function=None, **window):
    return np.concatenate(list(recording.calls(function, **window)))


@pytest.fixture
def program(build):
    return lambda guest="x86_64": build(
        "process/waits.c", guest, "-O1", "-w", "-static", "-pthread"
    )


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, *MORE_ARCHES])
def test_a_wait_ends_just_after_what_ended_it(program, trace, guest):
    recording = trace(program(guest))
    assert recording.outcome.exit_status == 0 and recording.overview.end > AHEAD
    (alone,) = calls(recording, "wait_for_nobody")
    assert alone["end"] - alone["start"] == alone["instructions"]
    for way, wake in zip((*WAYS, "end_of_file"), calls(recording, "wake"), strict=True):
        (wait,) = calls(recording, f"on_{way}")
        assert wait["start"] < wake["start"] < wait["end"] < wake["end"] + 5000, way
        assert wait["instructions"] < 5000, way
    for waiter, worker in (("on_thread", "end_waits"), ("on_child", "in_child")):
        (wait,), (work,) = calls(recording, waiter), calls(recording, worker)
        assert work["end"] < wait["end"] < work["end"] + 5000, waiter


def test_calls_add_up_to_their_functions_totals(program, trace):
    recording = trace(program())
    totals = {each.name: each.total for each in recording.profile()}
    for name in ("on_pipe", "on_thread", "wake", "end_waits"):
        assert calls(recording, name)["instructions"].sum() == totals[name]


def test_a_window_has_what_lagging_threads_did_in_it_much_later(program, monkeypatch):
    monkeypatch.setattr(recorder, "CHUNK_WORDS", 1 << 16)
    recording = emutrace.run(program(), export=False)
    whole = calls(recording)
    (wait,) = calls(recording, "on_futex")
    start, end = int(wait["start"]) + 1000, int(wait["end"]) + 1000
    inside = whole[(whole["end"] > start) & (whole["start"] < end)]
    inside["start"], inside["end"] = inside["start"].clip(start), inside["end"].clip(max=end)
    compared = ["tid", "start", "end", "function"]
    found = calls(recording, start=start, end=end)
    assert sorted(found[compared].tolist()) == sorted(inside[compared].tolist())


def test_a_slice_that_holds_a_wait_has_its_count(program):
    recording = emutrace.run(program())
    expected = int(calls(recording, "on_pipe")["instructions"][0])
    with loaded("trace.pftrace") as query:
        counted = "select extract_arg(arg_set_id, 'debug.instructions') n from slice where name = "
        assert query(f"{counted} 'on_pipe'") == [{"n": expected}]
        assert query(f"{counted} 'wait_for_nobody'") == [{"n": None}]
    recording.export("trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    (begin,) = (each for each in events if each.get("name") == "on_pipe")
    assert begin["args"] == {"instructions": expected}
