"""A program's replay in real QEMU, from a recording whose checksums hold."""

import os
from pathlib import Path
from unittest import mock

import emutrace
from emutrace.base.errors import BadRecording
from emutrace.format.chunks import ChunkKind
from emutrace.provision.trees import qemu_tree
from emutrace.replay.programs import sandbox
from tests.fuzz.recordings import small_program
from tests.fuzz.sealing import invoke, opened, sealed
from tests.fuzz.targets.recording import change_parts

WATCHED = ("emutrace.format.inputs", "emutrace.format.holes", "emutrace.replay.programs")
LONGEST = 1 << 20
WEIGHTS = {ChunkKind.INPUTS: 30, ChunkKind.NEEDS: 20, ChunkKind.EVENTS: 20, ChunkKind.FILE: 5}
VARIABLES = {"API_TOKEN": "q7Zr4Lx9Vb2Kd8Wn"}


def seeds(folder):
    os.environ["PATH"] += f"{os.pathsep}{qemu_tree() / 'usr/bin'}"  # The fuzzer's cache is empty.
    given = {"output": folder / "real", "export": False, "environment": VARIABLES}
    yield emutrace.record(small_program(folder), **given).path.read_bytes()


def check(data):
    Path("input").write_bytes(data)
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    before = children.read_text()  # The sanitizer has one.
    with mock.patch.dict(os.environ, VARIABLES), mock.patch.object(sandbox, "PATIENCE_SECONDS", 5):
        status, _, errors = invoke("replay", "-q", "--no-export", "input")
    assert status != 125 or errors.splitlines()[-1].startswith("emutrace: ")
    assert children.read_text() == before


def mutate(data, dice):
    Path("parent").write_bytes(data)
    try:
        chunks = opened("parent")
    except (BadRecording, ValueError):
        return data
    weights = [WEIGHTS.get(each.kind, 1) for each in chunks]
    for chunk in dice.choices(chunks, weights, k=dice.choice((1, 1, 2, 4))) if chunks else ():
        change_parts(chunk.kind, chunk.parts, dice)
    return sealed(chunks)
