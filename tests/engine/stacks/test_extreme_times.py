"""No count goes below zero, where it would wrap round and overflow whatever adds it up."""

import re
import struct
from pathlib import Path

import pytest

from emutrace.engine.observers.syscalls import Syscalls
from emutrace.export import FORMATS
from emutrace.format.chunks import ChunkKind
from tests.fuzz.recordings import made_up_recording
from tests.fuzz.sealing import invoke, opened, sealed
from tests.fuzz.targets.recording import COMMANDS, check_command
from tests.support.events import ENGINE, Machine, sections


def folded(*options):
    assert invoke("export", "-f", "folded", "-o", "out", *options)[0] == 0
    return dict(line.rsplit(" ", 1) for line in Path("out").read_text().splitlines())


def from_checkpoint(machine, cut, change):
    chunks = opened(machine.write(Path("whole"), [cut]))
    at = [each.kind for each in chunks].index(ChunkKind.CHECKPOINT)
    chunks[at].parts[0] = change(chunks[at].parts[0])
    Path("input").write_bytes(sealed(chunks[: at - 1] + chunks[at:]))
    return "input"


def test_a_wait_between_a_split_block_and_the_next():
    """The tail is found only after the wait, when the block may already have been charged."""
    machine = Machine().thread(1, "head").fall_into("tail", 5, 3)
    machine.thread(2, "other").work(100).stamp().thread(1).stamp(joins=True).work(4)
    path = str(machine.write(Path("split")))
    assert folded(path) == {"toy;head": "5", "toy;tail": "7", "toy;other": "100"}
    assert folded("--from", "50", path) == {"toy;tail": "4", "toy;other": "50"}
    for name in FORMATS.keys() - {"lcov"}:
        assert check_command(f"export -f {name} -o out --from 50", path)[0] == 0


def test_a_block_that_began_before_time_did_is_damage():
    machine = Machine().thread(1, "main").work(400)
    clock = struct.pack("<Q", 400)
    path = from_checkpoint(machine, len(machine.words), lambda s: s.replace(clock, bytes(8)))
    status, _, errors = invoke("info", path)
    assert status == 2 and "is damaged at byte" in errors


def test_a_syscall_holds_the_block_in_which_a_checkpoint_found_it():
    machine = Machine().thread(1, "main").syscall(1, None).work(1)
    saved, cut = machine.engine(), len(machine.words) + 1
    machine.fault(10, 2).gap()
    saved.learn_code()
    saved.run(machine.array(0, cut))
    restored = machine.engine()
    syscalls = Syscalls(restored)
    restored.restore(saved.save())
    restored.run(machine.array(cut))
    assert syscalls.take().rows[["start", "end"]].tolist() == [(2, 4)]


@pytest.mark.parametrize("time", [1 << 56, 1 << 63])
def test_waits_that_add_up_to_more_than_64_bits(time):
    machine = Machine()
    for tid in range(1, 260):
        machine.thread(tid, "main").call("work").work(1)
    cut = len(machine.words)
    for tid in range(1, 260):
        machine.thread(tid).syscall(1).back().end()
    Path("intact").write_bytes(made_up_recording(Path(), 0, False))

    def at_that_time(saved):
        state = bytearray(saved)
        sections(state)[ENGINE][:8] = struct.pack("<Q", time)
        return bytes(state)

    path = from_checkpoint(machine, cut, at_that_time)
    for command in COMMANDS:
        assert not re.search(r"-\d{9}", check_command(command, path)[1]), command
    assert check_command("report", path)[0] == (0 if time == 1 << 56 else 2)
