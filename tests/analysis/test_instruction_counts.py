from itertools import pairwise

import numpy as np
import pytest

import emutrace
from emutrace.analysis.lines.instruction_counts import instruction_counts
from emutrace.engine.engine import Window
from emutrace.engine.playback import Playback
from emutrace.format.reader import RecordingReader
from tests.support import calls


def test_a_function_starts_once_for_each_call(build, trace):
    recording = trace(build("fib.c"), "12")
    reader = RecordingReader(recording.path)
    rows = instruction_counts(Playback(reader)).by_address()
    own = rows[[reader.code.function_name(each) == "fib" for each in rows["function"]]]
    assert own["count"][0] == calls(recording)["fib"]
    assert own["count"].sum() == next(f.self for f in recording.profile() if f.name == "fib")


@pytest.mark.parametrize("options", [{}, {"last": 20_000}])
def test_windows_add_up_to_the_whole_though_blocks_are_cut(build, options):
    program = build("process/crash.c", "x86_64", "-pthread")
    recording = emutrace.run([program, "store"], export=False, **options)
    reader, known = RecordingReader(recording.path), recording.overview
    whole = instruction_counts(Playback(reader)).counts
    assert whole.min() >= 0
    assert whole.sum() == known.instructions
    edges = [known.start, known.start + 1001, known.end - 1003, known.end - 1, known.end]
    parts = [instruction_counts(Playback(reader, Window(*each))).counts for each in pairwise(edges)]
    assert [part.sum() for part in parts] == np.diff(edges).tolist()
    assert np.array_equal(sum(parts), whole)
