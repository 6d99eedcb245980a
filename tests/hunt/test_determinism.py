"""The same seed gives the same instructions, and another seed another run."""

import os
from contextlib import ExitStack
from dataclasses import replace
from threading import Event

import pytest

from emutrace.base.cache import cache_folder
from emutrace.vm.assembly import assemble_guest
from emutrace.vm.options import VmOptions
from emutrace.vm.run import run_untraced
from emutrace.vm.seeds import SHIFTS
from emutrace.vm.trace import trace_guest
from tests.support.machines import system_qemu

SCRIPT = "./pipe & ./pipe; wait; head -c8 /dev/urandom | md5sum; cat /proc/uptime"


def ignore(text):
    pass


@pytest.mark.parametrize(
    ("guest", "version", "smp", "seed"),
    [("x86_64", None, 1, 3), ("riscv64", None, 1, 3), ("aarch64", "10.0", 2, 4)],
)
def test_a_seed_repeats_after_another_boot_and_untraced(example, guest, version, smp, seed):
    request = VmOptions(
        ("sh", "-c", SCRIPT),
        **{"arch": guest, "qemu": system_qemu(guest, version), "smp": smp, "seed": seed},
        **{"copies": [str(example("pipe", guest))], "export": False},
    )
    with ExitStack() as resources:
        seeded, runs = assemble_guest(request, resources, ignore), []
        twin = replace(seeded, identity=os.urandom(8).hex())  # It has no snapshot yet.
        for each in (seeded, twin):
            traced = trace_guest(each, request, ignore, is_silent=True)
            runs.append((traced.recording.fingerprint, traced.behaviour.stdout))
        (cache_folder() / "snapshots" / twin.snapshot_key).unlink()
        untraced = run_untraced(seeded, None, ignore, Event(), counts=True)
        other = run_untraced(seeded.with_seed(seed + len(SHIFTS), None), None, ignore, Event())
    assert len(set(runs)) == 1
    assert untraced.differences(traced.behaviour) == [] and untraced.outcome.exit_status == 0
    assert (untraced.icount is not None) == (smp == 1)
    assert untraced.stdout.splitlines()[2] != other.stdout.splitlines()[2]  # The random bytes.
