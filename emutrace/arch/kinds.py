"""What kind of work an instruction does, judged by its text in Capstone's disassembly."""

import re
from collections.abc import Sequence
from enum import IntFlag
from functools import cache

from emutrace.arch import by_name
from emutrace.arch.base import InstructionSet

BATCH = 256
_CONSTANT = re.compile(r"0x[0-9a-f]+")


class InstructionClass(IntFlag):
    BRANCH = 1  # Calls and returns too.
    DECISION = 2  # A branch that may lead to more than one place, other than a return.
    LOAD = 4
    STORE = 8
    VECTOR = 16
    ATOMIC = 32


def kinds_of(arch: str, instruction_set: int, instructions: Sequence[bytes]) -> list[int]:
    chosen = by_name(arch).instruction_sets[instruction_set]
    return matches_of(chosen, chosen.classes, instructions)


def matches_of(
    chosen: InstructionSet, patterns: tuple[str, ...], instructions: Sequence[bytes]
) -> list[int]:
    """Give each instruction a bit for each pattern that its text matches."""
    known = _known_matches(chosen, patterns)
    distinct = list(set(instructions) - known.keys())
    # Without their constants, few texts are left to match.
    texts = _CONSTANT.sub("0x", "\n".join(_disassemble(chosen, distinct))).splitlines()
    tests = [(1 << bit, re.compile(each).match) for bit, each in enumerate(patterns)]
    by_text = {text: sum(kind for kind, matches in tests if matches(text)) for text in set(texts)}
    known.update(zip(distinct, map(by_text.__getitem__, texts), strict=True))
    return [known[each] for each in instructions]


@cache
def _known_matches(instruction_set: InstructionSet, patterns: tuple[str, ...]) -> dict[bytes, int]:
    """Runs that are compared share much of their code."""
    return {}


def _disassemble(instruction_set: InstructionSet, instructions: Sequence[bytes]) -> list[str]:
    """In batches, since a call of Capstone costs several times what an instruction does."""
    decode = instruction_set.disassembler().disasm_lite
    size = 1 if instruction_set.has_state else BATCH
    texts: list[str] = []
    while batch := instructions[len(texts) : len(texts) + size]:
        done = len(texts)
        for raw, found in zip(batch, decode(b"".join(batch), 0), strict=False):
            if found[1] != len(raw):
                break
            texts.append(f"{found[2]} {found[3]}")
        if len(texts) - done < len(batch):
            texts.append(f"? {instructions[len(texts)].hex()}")
    return texts
