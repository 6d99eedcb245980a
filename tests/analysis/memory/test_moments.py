"""stack --at, against the slices of a replay from the start."""

import numpy as np

import emutrace
from emutrace.base.c import SliceFlag
from tests.support.events import random_run


def test_threads_that_wait_across_checkpoints(tmp_path):
    marks = []
    machine = random_run([(7919 * step * step + 31 * step) % 997 for step in range(3000)], marks)
    slices = machine.play().slices
    recording = emutrace.open(machine.write(tmp_path / "toy.emutrace", marks[200::200]))
    waited = 0
    for time in range(0, recording.overview.end, recording.overview.end // 300):
        expected = {}
        covering = slices[(slices["start"] <= time) & (time < slices["end"])]
        for row in np.sort(covering[covering["flags"] & SliceFlag.SYSCALL == 0], order="depth"):
            name = machine.code.function_name(row["name"])
            expected.setdefault(int(row["context"]) + 1, []).append(name)
        stacks = recording.stacks(time)
        found = {each.tid: [frame.function for frame in each.frames] for each in stacks}
        assert expected.items() <= found.items()
        waited += any(each.syscall for each in stacks)
    assert waited


def test_the_tasks_of_a_machine():
    recording = emutrace.vm(["sh", "-c", "ls | wc"], arch="aarch64", smp=2, export=False)
    known, compared = recording.overview, 0
    for time in range(known.start + 1000, known.end, (known.end - known.start) // 6):
        stacks = {each.tid: each for each in recording.stacks(time) if each.tid}
        for each in recording.dump(start=time, end=time + 1):
            if each.tid and "plt" not in each.code.function:
                assert stacks[each.tid].cpu is not None
                assert stacks[each.tid].frames[-1].address == each.code.address
                compared += 1
    assert compared
