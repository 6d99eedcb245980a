import json
from contextlib import ExitStack
from dataclasses import asdict

import pytest

import emutrace
from emutrace.check.baseline import read_baseline
from emutrace.export import FORMATS
from emutrace.replay.rerun import unbundle
from tests.released import QUESTIONS, VERSIONS, ask, implied_by_bundles
from tests.support import calls

pytestmark = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


def as_far_as(known, found):
    """A later release may add keys, and a later Capstone may word an instruction's text anew."""
    if isinstance(known, dict) and isinstance(found, dict):
        found = found | ({"text": known["text"]} if "text" in known and "bytes" in known else {})
        return {key: as_far_as(known[key], found[key]) for key in known.keys() & found.keys()}
    if isinstance(known, list) and isinstance(found, list) and len(known) == len(found):
        return [as_far_as(*pair) for pair in zip(known, found, strict=True)]
    return found


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_recording_gives_the_answers_that_it_gave(folder, name):
    for question, known in json.loads((folder / name).with_suffix(".json").read_text()).items():
        assert as_far_as(known, ask(folder / name, question)) == known, question


def test_those_answers_are_the_programs_own(folder):
    recording = emutrace.open(folder / "program.emutrace")
    assert (recording.complete, recording.outcome.signal) == (True, 11)
    assert calls(recording)["fib"] == 177 + 5  # That of 5 ran in the pause.
    assert [each.function for each in recording.stacks()[0].frames] == ["_start", "begin", "crash"]
    assert next(recording.who_wrote("answer")).value == 55
    assert calls(emutrace.open(folder / "firmware.emutrace"))["on_timer"] == 3


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_recording_exports(folder, name):
    for each in FORMATS:
        assert emutrace.open(folder / name).export("exported", each).slices, each


def test_a_bundle_opens_whole(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("EMUTRACE_CACHE", str(tmp_path / "cache"))
    with ExitStack() as resources:
        opened = unbundle(folder / "failure.bundle", None, resources)
        manifest, guest = opened.manifest, opened.guest
        assert (guest.command, guest.seed, manifest.timeout) == (("keepsake", "a word"), 17, 60)
        assert (guest.hardware.cpus, guest.hardware.cpu_model) == (2, "qemu64,+rdrand")
        assert b"at_end=stop" in guest.last_archive and guest.software.kernel
    failure = manifest.expected.behaviour
    assert (failure.outcome.exit_status, failure.stdout, failure.icount) == (3, "out\n", 1234)
    assert manifest.expected.fingerprint == "f00d"


def test_a_bundle_gets_the_machine_that_it_had(folder):
    known = json.loads((folder / "implied.json").read_text())
    assert as_far_as(known, implied_by_bundles()) == known


def test_a_baseline_opens_whole(folder):
    stored = json.loads((folder / "baseline.json").read_text())
    del stored["emutrace_baseline"]
    found = json.loads(json.dumps(asdict(read_baseline(folder / "baseline.json"))))
    assert as_far_as(stored, found) == stored
