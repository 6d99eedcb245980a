"""What syscalls do to memory. The first lines of effects.tsv explain the notation."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from emutrace.arch import Arch
from emutrace.syscalls.tables import applies, names, rows

ALWAYS = 0xFF  # As a selector.


class EffectKind(IntEnum):
    FIXED = 1
    IF_FOUND = 2
    RESULT = 3
    IOVEC = 4
    MESSAGE = 5
    SIZED = 6
    BITS = 7
    POLL = 8
    MAPS = 9
    UNMAPS = 10
    REMAPS = 11
    DISCARDS = 12
    BREAK = 13


class Effect(NamedTuple):
    """The fields of struct memory_effect."""

    number: int
    unit: int
    command: int
    kind: EffectKind
    argument: int
    length_argument: int
    selector: int  # The argument that must equal `command`.


def effects(arch: Arch) -> Iterator[Effect]:
    cells = {
        applies(label, arch): cell for labels, cell in rows("effects") for label in labels.split()
    }
    for number, name in names(arch).items():
        if name in cells:
            yield from (_parse(arch, number, each) for each in cells[name].split(","))


def _parse(arch: Arch, number: int, text: str) -> Effect:
    rule, _, condition = text.partition(" if ")
    kind, pointer, size, length, *_ = *rule.split(), "0", "0", "0"
    unit = int(size.removesuffix("w")) * (arch.bits // 8 if size.endswith("w") else 1)
    selector, command = (int(n, 0) for n in condition.split("=")) if condition else (ALWAYS, 0)
    return Effect(number, unit, command, EffectKind[kind], int(pointer), int(length), selector)
