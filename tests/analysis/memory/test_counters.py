"""The counters, as Perfetto's trace processor reads them."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import emutrace
from emutrace.capture.memory_log import MappedPages
from emutrace.format.memory_facts import SAMPLE, thinned
from tests.support import perfetto

COUNTERS = """select pid, t.name, ts, value from counter
    join process_counter_track t on t.id = track_id join process using (upid) order by counter.id"""
MEGABYTE = 1 << 20


def series(rows, pid, name):
    return [(r["ts"], r["value"]) for r in rows if (r["pid"], r["name"]) == (pid, name)]


def counters_in(path):
    with perfetto.loaded(path) as query:
        return query(COUNTERS)


def test_the_trace_of_a_run(sharing):
    recording = emutrace.open(sharing[0])
    rows = counters_in(sharing[0].with_suffix(".pftrace"))
    parent, child = (each.pid for each in recording.overview.processes)
    last, in_child, *earlier = recording.who_wrote("counter")
    watched = series(rows, parent, "counter")
    assert watched[0][1] == 0  # The first load shows it.
    assert watched[1:] == [(earlier[1].time, 1), (earlier[0].time, 11), (last.time, -9)]
    assert series(rows, child, "counter")[-1] == (in_child.time, 111)

    steps = np.diff([value for _, value in series(rows, parent, "mapped memory")]).tolist()
    large = steps.index(64 * MEGABYTE)
    assert steps[large : large + 3] == [64 * MEGABYTE, -32 * MEGABYTE, 0]

    accesses = np.concatenate(list(recording.accesses()))
    for name, is_store in (("memory loaded", False), ("memory stored", True)):
        own = accesses[(accesses["pid"] == child) & (accesses["store"] == is_store)]
        assert series(rows, child, name)[-1][1] == own["size"].sum()


def test_a_window_starts_with_what_was_mapped_before(sharing):
    recording = emutrace.open(sharing[0])
    parent, start = recording.overview.processes[0].pid, next(recording.who_wrote("counter")).time
    recording.export("part.pftrace", start=start, end=start + 3, watch=["counter"])
    rows = counters_in("part.pftrace")
    (whole,) = (
        c for c in recording.memory_counters() if (c.pid, c.name) == (parent, "mapped memory")
    )
    assert series(rows, parent, "mapped memory") == [(start, whole.values[whole.times < start][-1])]
    assert series(rows, parent, "counter") == [(start, -9)]


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 8), st.booleans())))
def test_mapped_pages_count_as_a_set_would(changes):
    pages, expected = MappedPages(), set()
    for start, size, is_mapped in changes:
        pages.cover(start, start + size, is_mapped)
        part = set(range(start, start + size))
        expected = expected | part if is_mapped else expected - part
        assert pages.total == len(expected)


def test_thinning_keeps_the_last_value_of_each_series():
    samples = np.array([(time, time, time % 3, 0) for time in range(30_000)], SAMPLE)
    kept = thinned(samples, 100)
    assert 30 < len(kept) <= 100
    assert [kept[kept["process_image"] == n]["value"][-1] for n in range(3)] == [
        29_997,
        29_998,
        29_999,
    ]
