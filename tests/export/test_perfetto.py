"""Exports of made-up and real runs, as Perfetto's trace processor and its own protos read them."""

import zlib

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

import emutrace
from emutrace.base.c import SliceFlag
from emutrace.engine import playback
from tests.support import MAIN_ARCHES, perfetto
from tests.support.events import Machine, random_run

SYSCALLS = ("sys_read", "sys_write", "sys_open", "sys_close")
ALL_SLICES = """select tid, ts, dur, depth, slice.name from slice
    join thread_track on track_id = thread_track.id join thread using (utid)"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Three threads, with checkpoints, read in many small batches; and their true slices."""
    monkeypatch.setattr(playback, "BATCH_WORDS", 50)
    marks = []
    machine = random_run([(7919 * step * step + 31 * step) % 997 for step in range(6000)], marks)
    expected = {
        (
            context + 1,
            start,
            end - start,
            depth,
            SYSCALLS[name] if flags & SliceFlag.SYSCALL else machine.code.function_name(name),
        )
        for start, end, _, _, name, context, depth, flags, _ in machine.play().slices.tolist()
    }
    return emutrace.open(machine.write(tmp_path / "toy.emutrace", marks[500::500])), expected


def slices_in(path):
    with perfetto.loaded(path) as query:
        return {tuple(row.values()) for row in query(ALL_SLICES)}


@pytest.mark.parametrize("max_slices", [None, 0])
def test_a_small_run_is_exported_whole(toy, max_slices):
    recording, expected = toy
    exported = recording.export("toy.pftrace", max_slices=max_slices)
    assert (exported.slices, exported.left_out) == (len(expected), 0)
    assert slices_in("toy.pftrace") == expected


def test_a_window_has_every_slice_that_touches_it_cut_to_fit(toy):
    recording, everything = toy
    start, end = 7000, 9000
    recording.export("part.pftrace", start=start, end=end)
    expected = {
        (tid, max(ts, start), min(ts + dur, end) - max(ts, start), depth, name)
        for tid, ts, dur, depth, name in everything
        if ts < end and ts + dur > start
    }
    assert len(expected) > 200
    assert slices_in("part.pftrace") == expected


def test_a_budget_keeps_the_longest_and_the_last_at_their_true_depths(toy):
    recording, everything = toy
    exported = recording.export("some.pftrace", max_slices=800)
    found = slices_in("some.pftrace")
    assert 700 < len(found) == exported.slices <= 800
    assert exported.left_out == len(everything) - len(found)
    assert {each for each in everything if each[2] >= exported.shortest} < found < everything
    short = [each for each in found if each[2] < exported.shortest]
    assert min(each[1] for each in short if each[4] in SYSCALLS) < 200
    assert max(each[1] for each in short) == max(each[1] for each in everything)


def test_frames_past_perfettos_depth_are_folded(tmp_path):
    machine = Machine().thread(1, "main")
    for _ in range(700):
        machine.call("deep")
    machine.syscall(1)
    for _ in range(700):
        machine.back()
    exported = emutrace.open(machine.write(tmp_path / "deep")).export("deep.pftrace")
    by_depth = {depth: name for _, _, _, depth, name in slices_in("deep.pftrace")}
    assert [by_depth[depth] for depth in (499, 500, 501)] == [
        "deep",
        "(deeper frames)",
        "sys_write",
    ]
    assert (len(by_depth), exported.folded) == (502, 1)


def test_guesses_are_marked(tmp_path):
    machine = Machine().thread(1, "main").call("f").work(1).gap().work(1)
    emutrace.open(machine.write(tmp_path / "gap")).export("gap.pftrace")
    with perfetto.loaded("gap.pftrace") as query:
        assert query("select name from slice where category = 'guessed'") == [{"name": "f"}]


def test_our_encoder_writes_what_the_reference_protos_read(toy, tmp_path):
    recording, expected = toy
    recording.export("toy.pftrace")
    packets = []
    for outer in Trace.FromString((tmp_path / "toy.pftrace").read_bytes()).packet:
        inner = Trace.FromString(zlib.decompress(outer.compressed_packets))
        size = inner.ByteSize()
        inner.DiscardUnknownFields()
        assert inner.ByteSize() == size
        packets += inner.packet
    kinds = [packet.track_event.type for packet in packets]
    assert kinds.count(TrackEvent.TYPE_SLICE_BEGIN) == len(expected)
    assert kinds.count(TrackEvent.TYPE_SLICE_END) == len(expected)


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_every_call_and_syscall_of_a_real_run_is_a_slice(build, trace, guest):
    recording = trace(build("fib.c", guest, "-O2"), export=True)
    with perfetto.loaded("trace.pftrace") as query:
        counted = {
            r["name"]: r["n"] for r in query("select name, count(*) n from slice group by 1")
        }
        syscalls = query("select name from slice where category = 'syscall' order by ts")
        (written,) = query("""select extract_arg(arg_set_id, 'debug.buf') text from slice
            where name = 'sys_write'""")
        (whole,) = query("select sum(dur) n from slice where depth = 0")
        (names,) = query("""select thread.name thread, process.name process
            from thread join process using (upid) where tid""")
    assert (counted["fib"], counted["main"], written["text"]) == (1973, 1, r"610\n")
    assert [row["name"] for row in syscalls] == [f"sys_{c.name}" for c in recording.syscalls()]
    assert whole["n"] == recording.overview.instructions
    assert names == {"thread": "fib", "process": "fib"}


def test_the_wall_clock_shows_a_sleep():
    recording = emutrace.run(["sleep", "0.2"], export=False)
    recording.export("wall.pftrace", clock="wall")
    with perfetto.loaded("wall.pftrace") as query:
        (sleep,) = query("select dur from slice where name = 'sys_clock_nanosleep'")
    assert sleep["dur"] >= 200_000_000
