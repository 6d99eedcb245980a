"""--mem"""

import subprocess

import numpy as np
import pytest

import emutrace
from emutrace import arch
from tests.support import MAIN_ARCHES, MORE_ARCHES

# Offset, size, is a store, and the statement's line.
ROUND = [(0, 1, True, 16), (2, 2, True, 17), (4, 4, True, 18), (2, 2, False, 19), (8, 4, True, 19)]


def check(recording, program, guest, printed):
    accesses = np.concatenate(list(recording.accesses()))
    main, second = recording.overview.processes[0].threads
    for thread, base in zip(
        (main, second), (int(each, 16) for each in printed.split()), strict=True
    ):
        own = accesses[(accesses["address"] >= base) & (accesses["address"] < base + 12)]
        expected = [(base + offset, size, store) for offset, size, store, _ in ROUND]
        assert own[["address", "size", "store"]].tolist() == expected * 20000
        assert own["value"][:5].astype("<u8").tobytes() == b"".join(
            value.to_bytes(size, arch.by_name(guest).byte_order).ljust(8, b"\0")
            for value, (_, size, *_) in zip((1, 2, 3, 2, 2), ROUND, strict=True)
        )
        assert set(own["tid"]) == {thread.tid}
        assert (own["time"][1:] > own["time"][:-1]).all()
        pcs = own["pc"][:5].tolist()
        assert own["pc"].tolist() == pcs * 20000
        command = [f"{arch.by_name(guest).triplet}-addr2line", "-e", program, *map(hex, pcs)]
        places = subprocess.check_output(command, text=True).splitlines()
        assert [int(each.split()[0].split(":")[1]) for each in places] == [row[3] for row in ROUND]
    start, end = own["time"][[500, 600]].tolist()
    window = np.concatenate(list(recording.accesses(start=start, end=end)))
    assert (window == accesses[(accesses["time"] >= start) & (accesses["time"] < end)]).all()


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, *MORE_ARCHES])
def test_loads_and_stores_of_two_threads(build, trace, capfd, guest):
    program = build("process/accesses.c", guest, "-O1", "-static")
    check(trace(program, mem=True), program, guest, capfd.readouterr().out)


def test_new_qemu(build, trace, capfd, new_qemu):
    program = build("process/accesses.c", "aarch64", "-O1", "-static")
    check(trace(program, mem=True, qemu=new_qemu), program, "aarch64", capfd.readouterr().out)


@pytest.mark.unreplayed
def test_they_must_have_been_recorded(build, trace):
    with pytest.raises(emutrace.EmutraceError, match="record it with `mem`"):
        next(trace(build("fib.c")).accesses())
