"""Pairing names with the versions of the code at one address, without QEMU.

A story has a letter for each name as it is written, and a word for each time that the code runs.
"""

import pytest

from emutrace.analysis.names.jit_names import Announced, owners_of_blocks
from emutrace.format.generated import Change, CodeHistory
from emutrace.symbols.perf_map import JitFunction

ADDRESS, SIZE = 0x1000, 64
CHANGED_BYTES = {"new": SIZE, "patched": 4, "again": 0}


class SameBlocks:
    def block_code(self, block):
        return ADDRESS, bytes([SIZE]), bytes(SIZE)


@pytest.mark.parametrize(
    "story, expected",
    [
        ("A new B new C new", "ABC"),
        ("new A new B new C", "ABC"),
        ("new A patched B again C", "ABC"),
        ("new new new A B C", "ABC"),
        ("new new A B C new", "ABC"),
        ("A new new B", "AB"),
        ("A new patched B new patched", "AABB"),
        ("A new patched B", "AA"),
        ("A B new", "B"),
        ("A new new B new", "AAB"),
        ("new patched A", "AA"),
        ("new patched new patched A", "--AA"),
        ("new A patched A new", "AA-"),
        ("new A again new B", "AAB"),
        ("new new A B C", "-C (guess)"),
    ],
)
def test_pairing(story, expected):
    history, names = CodeHistory(1, 7), []
    for word in story.split():
        now = len(history.blocks)
        if word in CHANGED_BYTES:
            history.changes.append(Change(now, ADDRESS, f"{(1 << CHANGED_BYTES[word]) - 1:x}"))
            history.blocks.append(now)
        else:
            names.append(Announced(now, JitFunction(ADDRESS, ADDRESS + SIZE, word)))
    owners = owners_of_blocks(SameBlocks(), [history], {1: names})
    assert "".join(each.name if each else "-" for each in owners.values()) == expected
