"""The shapes of the chunks that are plain JSON. A later release may add keys."""

import re
from typing import Annotated, TypedDict

from emutrace import arch
from emutrace.format.shapes import ProcessImageId, Word, within

ArchName = Annotated[str, frozenset(each.name for each in arch.ALL).__contains__]
VARIABLE_NAME = re.compile(r"[^\0=\ud800-\udc7f\udd00-\udfff]+")  # As Python spells any bytes.
Sizes = Annotated[dict[str, Word], lambda names: all(map(VARIABLE_NAME.fullmatch, names))]


class MachineHead(TypedDict, total=False):
    kernel: str | None
    cpus: int
    seed: int | None
    shift: int | None


class _HeadExtras(TypedDict, total=False):
    cpu: str | None
    machine: MachineHead
    mem_functions: list[str]
    replayable: bool
    seed: int | None  # That of a program's schedule.
    takes_turns: bool  # It was made by a program's replay.
    withheld: Sizes  # Of the variables that a replay must be given.
    boots: bool  # These two are a replayable machine's --boot and --paused.
    starts_paused: bool
    mem_range: tuple[int, Annotated[int, within(0, 2**65)]] | None


class Head(_HeadExtras):
    mode: str
    arch: ArchName
    command: Annotated[list[str], len]
    qemu: str
    accesses: bool
    started_ns: Annotated[int, within(0, 2**63 - 1)]


class _StackExtras(TypedDict, total=False):
    fault_address: Annotated[int, within(0, 2**64 - 1)] | None


class FinalStack(_StackExtras):
    process_image: ProcessImageId
    pid: Word
    tid: Word
    ending: Word
    syscall: str | None
    cpu: Word | None
    frames: list[list[Word]]  # Each has the fields of struct stack_entry.
    signal: Word | None
