"""Damage may cost names, but nothing else."""

import os
import random
from contextlib import closing
from itertools import islice

import pytest

from emutrace.symbols import Image
from tests.symbols import oracles

ROUNDS = int(os.environ.get("EMUTRACE_FUZZ_ROUNDS", "100"))
PATCHES = [b"\0", b"\xff", b"\x80", b"\1", b"\0" * 4, b"\xff" * 4, b"\xff" * 8, b"\x80" * 40]


def test_what_is_no_elf_file_is_no_image(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "script").write_text("#!/bin/sh\n" * 20)
    (tmp_path / "short").write_bytes(b"\x7fELF\2\1")
    for name in ("pipe", "script", "short", "missing", "."):
        assert Image.open(tmp_path / name) is None


@pytest.mark.parametrize(
    ("command", "strip"),
    [
        ("gcc -O2 -g plain.c", None),
        ("gcc -O2 -g -gz plain.c", None),
        ("clang -O2 -gdwarf-5 plain.c", None),
        ("arm-linux-gnueabihf-gcc -O2 -gdwarf-3 -funwind-tables plain.c", None),
        ("s390x-linux-gnu-gcc -O2 -fPIC -shared plain.c", "--strip-debug"),
        ("gcc -O2 -fPIC -shared plain.c", "--strip-sections"),
        ("go build hello.go", "--strip-debug"),
    ],
)
def test_damaged_files_raise_nothing(build, tmp_path, monkeypatch, command, strip):
    monkeypatch.setenv("EMUTRACE_CACHE", os.devnull)  # A cache would hide the damage.
    path = build(command)
    addresses = [s.start + s.size // 2 for s in oracles.symbols(path)][:40]
    sections = [(offset, len(at)) for at, offset in oracles.sections(path).values()]
    original = (oracles.stripped(path, tmp_path, strip) if strip else path).read_bytes()
    regions = [*sections, *[(0, 64), (64, 700), (len(original) - 2500, 2500)] * 6]
    dice, damaged = random.Random(command), tmp_path / "damaged"
    for _ in range(ROUNDS):
        data = bytearray(original)
        for start, size in dice.choices(regions, k=dice.choice([1, 4, 20])):
            at = start + dice.randrange(min(size, dice.choice([64, 1 << 30])) + 1)
            patch = dice.choice([*PATCHES, dice.randbytes(1), dice.randbytes(4)])
            data[at : at + len(patch)] = patch
        damaged.write_bytes(data[: dice.randrange(len(data) * 20)])
        if image := Image.open(damaged):
            with closing(image):
                image.address_of(0x1000)
                list(islice(oracles.walk(image), 100))
                assert all(image.function_at(address)[1] > address for address in addresses)
                assert len(image.sources(addresses)) == len(addresses)
