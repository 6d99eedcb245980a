"""A note that a guest overwrote ends the recording, which says so and still opens."""

import pytest

from emutrace.base.c import RecordKind
from tests.fuzz.recordings import small_program
from tests.fuzz.targets.notes import packed, record_notes
from tests.support.events import record

PROCESS_IMAGE = record(RecordKind.PROCESS_IMAGE, 0, "8xIII", 1, 0, 7)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return small_program(tmp_path_factory.mktemp("small"))


@pytest.mark.parametrize("is_machine", [False, True])
@pytest.mark.parametrize(
    "note",
    [
        record(RecordKind.BLOCK, 0, "8xIQI", 1, 0x1000, 0),
        record(RecordKind.BLOCK, 0, "8xIQIB3x", 1, 0x1000, 1, 4),
        record(RecordKind.BLOCK, 5, "8xIQIB7x", 1, 0x1000, 1, 4),
        record(RecordKind.PROCESS_IMAGE, 1, "8xIII", 2**32 - 1, 1, 0),
        record(RecordKind.PROCESS_IMAGE, 1, "8xIII", 1 << 24, 1, 0),  # The first process too many.
        record(RecordKind.ALIAS, 0, "8xIQI", 1, 0x1000, 9),
        record(RecordKind.QUESTION, 0, "8xIQ", 1, 0x1000),
    ],
)
def test_nonsense(program, is_machine, note):
    outcome = record_notes(program, is_machine, packed(PROCESS_IMAGE, note)).outcome
    assert any("overwrote the tracer's memory" in each for each in outcome.losses)
