"""What syscalls do to memory. The first lines of effects.tsv explain the notation."""

from collections.abc import Iterator
from functools import cache
from itertools import product

from emutrace.arch import Arch
from emutrace.base import c
from emutrace.base.c import Condition, MemoryEffect, Operand
from emutrace.syscalls.tables import applies, names, rows

ALL_BITS = 0xFFFFFFFF


def effects(arch: Arch, with_stores: bool) -> dict[int, list[MemoryEffect]]:
    """Give them by the syscall's number."""
    found: dict[int, list[MemoryEffect]] = {}
    for table in ("mappings", "effects") if with_stores else ("mappings",):
        parser = _Parser(arch, table)
        for number, name in names(arch).items():
            if name in parser.rules:
                found.setdefault(number, []).extend(parser.effects(name))
    return found


class _Parser:
    def __init__(self, arch: Arch, table: str) -> None:
        self._word = arch.bits // 8
        self._operand = cache(self._parse_operand)  # A struct takes a copy of it.
        self.rules: dict[str, list[str]] = {}
        for labels, cell in rows(table):
            for name in filter(None, (applies(label, arch) for label in labels.split())):
                kept = self.rules[name] if cell[0] == "+" else []
                self.rules[name] = kept + cell.lstrip("+").split(",")

    def effects(self, name: str) -> Iterator[MemoryEffect]:
        for text in self.rules[name]:
            rule, _, tests = text.partition(" if ")
            choices = map(self._conditions, tests.split(" and ") if tests else ())
            for conditions in product(*choices):
                kind, *words = rule.split()
                if kind == "AS":
                    yield from self._forwarded(words[0], words[1:], conditions)
                    continue
                pointer, size, count, step = words + ["", "0", "", "0"][len(words) :]
                yield MemoryEffect(
                    kind=c.EffectKind[kind],
                    after_failure=kind in ("CHANGED", "ROOM", "CLONES") or "r=-" in tests,
                    size=self._number(size),
                    step=self._number(step),
                    pointer=self._operand(pointer),
                    count=self._operand(count),
                    conditions=conditions,
                )

    def _forwarded(
        self, name: str, words: list[str], conditions: tuple[Condition, ...]
    ) -> Iterator[MemoryEffect]:
        if words[0][0] == "*":
            words = [f"[{words[0][1:]}+{index}w]" for index in range(c.SOURCE_RESULT)]
        for each in self.effects(name):
            own = [condition for condition in each.conditions if condition.mask]
            for operand in (each.pointer, each.count, *(condition.operand for condition in own)):
                if operand.source < c.SOURCE_RESULT:
                    moved = self._operand(words[operand.source])
                    operand.source, operand.load = moved.source, moved.load
                    operand.offset = moved.offset
            each.conditions = type(each.conditions)(*conditions, *own)
            yield each

    def _conditions(self, text: str) -> list[Condition]:
        subject, _, values = text.partition("=")
        operand, _, mask = subject.partition("&")
        bits = int(mask, 0) if mask else ALL_BITS
        return [Condition(self._operand(operand), bits, int(each, 0)) for each in values.split("|")]

    def _parse_operand(self, text: str) -> Operand:
        name, _, more = text.strip("[]{}").partition("+")
        source = int(name) if name.isdigit() else c.SOURCE_RESULT if name else c.SOURCE_NONE
        load, offset = {"[": self._word, "{": 4}.get(text[:1], 0), self._number(more or "0")
        return Operand(source, load, offset=offset) if load else Operand(source, added=offset)

    def _number(self, text: str) -> int:
        return int(text[:-1]) * self._word if text[-1] == "w" else int(text)
