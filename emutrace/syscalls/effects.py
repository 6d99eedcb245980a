"""What syscalls do to memory. The first lines of effects.tsv explain the notation."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import product
from typing import NamedTuple

from emutrace.arch import Arch
from emutrace.syscalls.tables import applies, names, rows

ARGUMENTS, RESULT, NONE = 6, 6, 7
ALL_BITS = 0xFFFFFFFF


class EffectKind(IntEnum):
    FIXED = 0
    CHANGED = 1
    IF_FOUND = 2
    RESULT = 3
    ARRAY = 4
    EACH = 5
    IOVEC = 6
    MESSAGE = 7
    MESSAGES = 8
    SIZED = 9
    ROOM = 10
    ENCODED = 11
    SEMAPHORES = 12
    CLONES = 13
    CLEARS_AT_EXIT = 14
    EXITS = 15
    ALTERNATE_STACK = 16
    MAPS = 17
    UNMAPS = 18
    REMAPS = 19
    DISCARDS = 20
    FREES = 21
    BREAK = 22
    SHARES = 23
    ATTACHES = 24
    DETACHES = 25


# Each is the fields of a struct in plugins/effects.h. Plain tuples cost less to import.
Operand = tuple[int, int, int, int]
Condition = tuple[Operand, int, int]


class Effect(NamedTuple):
    kind: EffectKind
    after_failure: bool
    size: int
    step: int
    pointer: Operand
    length: Operand
    conditions: tuple[Condition, ...]


def effects(arch: Arch, with_stores: bool) -> dict[int, list[Effect]]:
    """Give them by the syscall's number."""
    found: dict[int, list[Effect]] = {}
    for table in ("mappings", "effects") if with_stores else ("mappings",):
        parser = _Parser(arch, table)
        for number, name in names(arch).items():
            if name in parser.rules:
                found.setdefault(number, []).extend(parser.effects(name))
    return found


class _Parser:
    def __init__(self, arch: Arch, table: str) -> None:
        self._word = arch.bits // 8
        self.rules: dict[str, list[str]] = {}
        for labels, cell in rows(table):
            for name in filter(None, (applies(label, arch) for label in labels.split())):
                kept = self.rules[name] if cell[0] == "+" else []
                self.rules[name] = kept + cell.lstrip("+").split(",")

    def effects(self, name: str) -> Iterator[Effect]:
        for text in self.rules[name]:
            rule, _, tests = text.partition(" if ")
            choices = map(self._conditions, tests.split(" and ") if tests else ())
            for conditions in product(*choices):
                kind, *words = rule.split()
                if kind == "AS":
                    yield from self._forwarded(words[0], words[1:], conditions)
                    continue
                pointer, size, count, step = words + ["", "0", "", "0"][len(words) :]
                yield Effect(
                    EffectKind[kind],
                    kind in ("CHANGED", "ROOM", "CLONES") or "r=-" in tests,
                    self._number(size),
                    self._number(step),
                    self._operand(pointer),
                    self._operand(count),
                    conditions,
                )

    def _forwarded(
        self, name: str, words: list[str], conditions: tuple[Condition, ...]
    ) -> Iterator[Effect]:
        if words[0][0] == "*":
            words = [f"[{words[0][1:]}+{index}w]" for index in range(ARGUMENTS)]

        def moved(operand: Operand) -> Operand:
            source, _, _, added = operand
            return (*self._operand(words[source])[:3], added) if source < ARGUMENTS else operand

        for each in self.effects(name):
            own = tuple((moved(operand), mask, value) for operand, mask, value in each.conditions)
            yield each._replace(
                pointer=moved(each.pointer), length=moved(each.length), conditions=conditions + own
            )

    def _conditions(self, text: str) -> list[Condition]:
        subject, _, values = text.partition("=")
        operand, _, mask = subject.partition("&")
        return [
            (self._operand(operand), int(mask, 0) if mask else ALL_BITS, int(value, 0) & ALL_BITS)
            for value in values.split("|")
        ]

    def _operand(self, text: str) -> Operand:
        name, _, more = text.strip("[]{}").partition("+")
        source = int(name) if name.isdigit() else RESULT if name else NONE
        load, offset = {"[": self._word, "{": 4}.get(text[:1], 0), self._number(more or "0")
        return (source, load, offset, 0) if load else (source, 0, 0, offset)

    def _number(self, text: str) -> int:
        return int(text[:-1]) * self._word if text[-1] == "w" else int(text)
