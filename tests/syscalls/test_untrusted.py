"""Whatever a guest passes, decoding gives JSON and one harmless line."""

import json
import random
import re

import pytest

from emutrace import syscalls
from emutrace.syscalls.signatures import Catalog
from emutrace.syscalls.tables import constants
from tests.syscalls.guests import GUESTS, U64, X86_64, call


def some_bytes(chance, limit):
    size = chance.choice([0, 1, 3, min(limit, 200), chance.randrange(200)])
    family = chance.choice([b"", b"\1\0", b"\2\0", b"\n\0", b"\x10\0", b"\0\1", b"\0\2", b"\0\n"])
    return (family + chance.randbytes(size))[:size]


def some_word(chance):
    return chance.choice([0, U64, chance.randrange(40), chance.getrandbits(64)])


@pytest.mark.parametrize("guest", GUESTS, ids=lambda guest: guest.name)
def test_decoding_never_fails(guest):
    chance = random.Random(guest.name)
    captures, catalog = syscalls.captures(guest), Catalog(guest)
    values = {each: value for group in constants(guest).values() for value, each in group.items()}
    for number in [*syscalls.names(guest), -1, 9999]:
        for command in [*(catalog.signatures(syscalls.name(guest, number)) or [""])] * 12:
            registers = [some_word(chance) for _ in range(6)]
            if command:  # Every command is among the first two arguments.
                registers[:2] = [values[command]] * 2
            result = chance.choice([None, 0, 1, 70, -2, -512, -513, some_word(chance) - (1 << 63)])
            memory = {
                (each.argument, each.size, each.on_return): some_bytes(chance, each.limit)
                for each in captures.get(number, ())
                if chance.random() < 0.9
            }
            decoded = syscalls.decode(guest, number, registers, result, memory)
            assert decoded.text().isprintable()
            encoded = json.dumps(decoded.args, ensure_ascii=False).encode()
            assert json.loads(encoded) == decoded.args


def test_the_bytes_of_a_buffer_can_be_recovered():
    chance = random.Random(0)
    pieces = [b"\\", b"x", b"ff", b"\xff", b"\xc3", b"\xa9", b"...", b"\0", b"\\xff"]
    for _ in range(200):
        raw = b"".join(chance.choices(pieces, k=8))
        shown = call(X86_64, "write", 1, raw, len(raw)).args["buf"].encode()
        unescaped = re.sub(
            rb"\\(?:\\|x(..))", lambda m: bytes([int(m[1], 16)]) if m[1] else b"\\", shown
        )
        assert unescaped == raw
