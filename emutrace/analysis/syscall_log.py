"""The syscalls of a recording, decoded."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from emutrace import syscalls
from emutrace.analysis.stacks import Frame, StackNamer
from emutrace.arch import by_name
from emutrace.engine.engine import Rows, Window
from emutrace.engine.observers.syscalls import SyscallBatch, Syscalls
from emutrace.engine.playback import Playback, Progress
from emutrace.format import wire
from emutrace.format.processes import ProcessTable
from emutrace.format.reader import RecordingReader
from emutrace.syscalls.tables import as_made, narrow_of

EXECS = ("execve", "execveat")


@dataclass(frozen=True)
class Syscall:
    """One syscall, decoded."""

    time: int
    pid: int
    tid: int
    name: str
    args: dict[str, object]
    result: int | str | None  # None if it never returned.
    error: str | None
    text: str  # As strace would show it; safe for a terminal.
    frames: tuple[Frame, ...] | None


def decoded(batch: SyscallBatch, process_table: ProcessTable) -> Iterator["syscalls.Decoded"]:
    for row in batch.rows.tolist():
        result, number, has_returned, process_image, _, _, at, words = row[9:17]
        captured = batch.data[at : at + words].tobytes()
        guest = process_table.process_images[process_image].arch
        yield _decode(guest, number, row[3:9], result if has_returned else None, captured)


def described(
    batch: SyscallBatch, table: ProcessTable, stacks: tuple[StackNamer, Rows] | None = None
) -> Iterator[Syscall]:
    places = batch.rows[["start", "pid", "tid", "stack", "stack_depth"]].tolist()
    for (time, pid, tid, at, depth), it in zip(places, decoded(batch, table), strict=True):
        frames = stacks[0].frames(stacks[1][at : at + depth].tolist()) if stacks else None
        yield Syscall(time, pid, tid, it.name, it.args, it.result, it.error, it.text(), frames)


@lru_cache(1 << 12)
def _decode(
    arch_name: str, number: int, arguments: tuple[int, ...], result: int | None, captured: bytes
) -> "syscalls.Decoded":
    memory = dict(wire.captured(captured))
    guest = by_name(arch_name)
    if result is None and syscalls.name(guest, number) in EXECS:
        result = 0  # Only a failed exec returns.
    return syscalls.decode(guest, number, arguments, result, memory)


def syscall_log(
    reader: RecordingReader,
    window: Window,
    with_stacks: bool,
    only: str | None,
    progress: Progress | None,
) -> Iterator[Syscall]:
    """Give the syscalls in the order in which they returned. A bad filter fails at once."""
    wanted = None if only is None else _select(reader.process_table, only)
    return _syscalls(Playback(reader, window), with_stacks, wanted, progress)


def _syscalls(
    playback: Playback,
    with_stacks: bool,
    wanted: dict[str, frozenset[int]] | None,
    progress: Progress | None,
) -> Iterator[Syscall]:
    table, namer = playback.reader.process_table, StackNamer(playback.reader)
    observer = Syscalls(playback.engine, with_stacks)
    for _ in playback.batches(progress):
        batch, stacks = observer.take(), observer.take_stacks()
        if wanted is not None:
            pairs = batch.rows[["process_image", "number"]].tolist()
            made = (as_made(by_name(table.process_images[each].arch), n) for each, n in pairs)
            keep = [number in wanted.get(guest.name, ()) for guest, number in made]
            batch = batch.where(np.array(keep, bool))
        yield from described(batch, table, (namer, stacks) if with_stacks else None)


def _select(process_table: ProcessTable, expression: str) -> dict[str, frozenset[int]]:
    guests = [
        by_name(name)
        for name in sorted({each.arch for each in process_table.process_images.values()})
    ]
    guests += list(map(narrow_of, guests)) if process_table.machine else []
    return {each.name: syscalls.select(each, expression, guests) for each in guests}
