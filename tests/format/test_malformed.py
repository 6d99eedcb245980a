"""Recordings whose checksums hold, but whose contents make no sense."""

import json
from copy import deepcopy
from pathlib import Path

import pytest

from emutrace.format.chunks import ChunkKind
from tests.fuzz.recordings import made_up_recording, real_recordings
from tests.fuzz.sealing import invoke, opened, sealed
from tests.fuzz.targets.recording import COMMANDS, check_command
from tests.support.events import ENGINE, Machine, sections


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    (folder / "whole").write_bytes(next(real_recordings(folder)))
    return opened(folder / "whole")


def edited(chunks, kind, change):
    chunks = deepcopy(chunks)
    change(next(each for each in chunks if each.kind == kind).parts)
    Path("edited").write_bytes(sealed(chunks))
    return "edited"


def put(*path, value):
    def change(parts):
        inner = top = json.loads(parts[0])
        for key in path[:-1]:
            inner = inner[key]
        inner[path[-1]] = value
        parts[0] = json.dumps(top).encode()

    return change


def overwrite(part, at, new):
    def change(parts):
        parts[part] = parts[part][:at] + new + parts[part][at + len(new) :] if new else b"\0"

    return change


@pytest.mark.parametrize(
    ("kind", "change", "command"),
    [
        (ChunkKind.HEAD, list.clear, "info"),
        (ChunkKind.HEAD, overwrite(0, 0, b"\xff"), "info"),
        (ChunkKind.HEAD, put("command", value=[]), "info"),
        (ChunkKind.HEAD, put("arch", value="vax"), "info"),
        (ChunkKind.HEAD, put("started_ns", value=True), "info"),
        (ChunkKind.CODE, list.pop, "report"),
        (ChunkKind.CODE, put("functions", 0, 0, value=99), "report"),
        (ChunkKind.CODE, put("functions", 0, 2, value=7), "report"),
        (ChunkKind.CODE, put("modules", 0, 4, value="outer"), "export -f firefox -o out"),
        (ChunkKind.CODE, put("placements", 0, 1, value=-1), "report"),
        (ChunkKind.CODE, put("renamings", value=[[1 << 40, 0, 0, True]]), "report"),
        (ChunkKind.CODE, put("renamings", value=[[0, 1 << 40, 0, True]]), "report"),
        (ChunkKind.CODE, overwrite(1, 0, b""), "report"),
        (ChunkKind.CODE, overwrite(1, 36, b"\xff"), "report"),  # A block's placement.
        (ChunkKind.CODE, overwrite(1, 21, b"\x10"), "dump -n 1"),  # Thumb, on aarch64.
        (ChunkKind.CODE, overwrite(2, 0, b"\xff"), "stack"),  # An instruction's length.
        (
            ChunkKind.NOTES,
            put(0, "process_image", "id", value=2**32 - 1),
            "export -f folded -o out",
        ),
        (ChunkKind.NOTES, put(0, "process_image", value=[]), "syscalls"),
        (ChunkKind.SOURCES, put("module", value=99), "stack"),
        (ChunkKind.SOURCES, put("chains", 0, value=[0, 999, 1]), "stack"),
        (ChunkKind.SOURCES, overwrite(2, 0, b"\xff\xff"), "stack"),
        (ChunkKind.VARIABLES, put("names", value=[]), "dump -n 1 --address counter"),
        (ChunkKind.MEMORY, overwrite(1, 0, b""), "export -o out"),
        (ChunkKind.STACKS, put(0, "frames", 0, 0, value=10**6), "stack"),
        (ChunkKind.STACKS, put(0, "frames", 0, value=[0]), "stack"),
        (ChunkKind.SUMMARY, put("overview", "instructions", value="many"), "info"),
        (ChunkKind.SUMMARY, put("outcome", value=None), "info"),
        (ChunkKind.EVENTS, overwrite(0, 0, b"\x77\x77"), "report"),
    ],
)
def test_nonsense_is_named_as_damage(real, kind, change, command):
    status, _, errors = invoke(*command.split(), edited(real, kind, change))
    assert (status, errors.count("\n")) == (2, 1) and "is damaged at byte" in errors


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (ChunkKind.HEAD, put("later", value=[1])),
        (ChunkKind.NOTES, put(0, "process_image", "later", value=1)),
        (ChunkKind.SUMMARY, put("overview", "later", value=1)),
        (ChunkKind.CODE, lambda parts: parts.append(b"later")),
    ],
)
def test_what_a_later_release_adds_is_passed_over(real, kind, change):
    before = invoke("info", "--json", edited(real, kind, lambda parts: None))
    assert invoke("info", "--json", edited(real, kind, change)) == before


def test_events_of_processes_that_have_no_note_still_show():
    Path("intact").write_bytes(made_up_recording(Path(), 0, False))
    Path("lost").write_bytes(
        sealed(each for each in opened("intact") if each.kind != ChunkKind.NOTES)
    )
    for command in COMMANDS:
        assert check_command(command, "lost")[0] <= max(check_command(command, "intact")[0], 1)


@pytest.mark.parametrize("command", ["syscalls -e %file {}", "memory {} 0x400000"])
@pytest.mark.parametrize("lost", [{ChunkKind.NOTES}, {ChunkKind.NOTES, ChunkKind.EVENTS}])
def test_a_real_recording_with_no_notes(real, command, lost):
    Path("lost").write_bytes(sealed(each for each in real if each.kind not in lost))
    assert check_command(command, "lost")[0] == 0


def test_two_stacks_with_one_id():
    machine = Machine().thread(1, "f").work(1)
    cut = len(machine.words)
    machine.words += machine.work(1).words[-1:] * (1 << 20)  # So that the first is begun early.
    machine.thread(2, "g").work(1)
    chunks = opened(machine.write(Path("whole"), [cut]))
    *tables, _, state, events = chunks
    saved = bytearray(state.parts[0])
    sections(saved)[ENGINE][12:16] = bytes(4)  # The next id.
    state.parts[0] = bytes(saved)
    Path("twins").write_bytes(sealed([*tables, state, events]))
    status, _, errors = invoke("export", "-f", "firefox", "--max-slices", "0", "twins")
    assert status == 2 and "two stacks with one id" in errors
