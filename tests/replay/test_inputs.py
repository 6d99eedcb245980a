"""Each kind of input is kept: a program shows what it took in, and its replay shows the same."""

from pathlib import Path

import pytest

import emutrace
from tests.engine.stacks.test_scenarios import ONE_INSTRUCTION_BLOCKS
from tests.support import MAIN_ARCHES, MORE_ARCHES
from tests.support.replays import replay

KINDS = ("syscalls", "instructions", "mappings", "signals", "threads", "sharers")


def check(program, capfdbinary, **options):
    recording = emutrace.record([program], export=False, timeout=120, **options)
    shown = tuple(capfdbinary.readouterr())
    assert (recording.outcome.exit_status, shown[1]) == (0, b"") and shown[0]
    assert recording.complete and recording.overview.guessed_frames == 0
    assert replay(recording.path, options.get("qemu")) == shown


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, *MORE_ARCHES])
@pytest.mark.parametrize("kind", KINDS)
def test_each_architecture(build, capfdbinary, kind, guest):
    check(build(f"replay/{kind}.c", guest, "-O1", "-w", "-static"), capfdbinary)


@pytest.mark.parametrize("kind", KINDS)
def test_new_qemu(build, capfdbinary, new_qemu, kind):
    program = build(f"replay/{kind}.c", "aarch64", "-O1", "-w", "-static")
    check(program, capfdbinary, qemu=Path(new_qemu))


@pytest.mark.parametrize("kind", ["sharers", "threads"])
def test_with_accesses(build, capfdbinary, kind):
    check(build(f"replay/{kind}.c", "x86_64", "-O1", "-w", "-static"), capfdbinary, mem=True)


def test_a_thousand_threads(build, capfdbinary):
    check(build("replay/crowd.c", "x86_64", "-O1", "-w", "-static"), capfdbinary)


def test_output_keeps_its_order_across_processes_and_architectures(build, capfdbinary):
    foreign = build("replay/instructions.c", "aarch64", "-O1", "-w", "-static")
    script = Path("script")
    script.write_text(f"#!/bin/sh\nfor i in 1 2 3; do echo $i; {foreign}; (echo $$); done")
    script.chmod(0o755)
    check(script.absolute(), capfdbinary)


def test_blocks_that_start_among_the_instructions_of_thumbs_it(build, capfdbinary):
    program = build("replay/syscalls.c", "arm", "-O1", "-w", "-static")
    check(program, capfdbinary, env=[f"{name}=1" for name in ONE_INSTRUCTION_BLOCKS])
