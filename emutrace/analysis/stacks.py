"""Call stacks, with names and source positions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from signal import SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP
from typing import Any

from emutrace.base.c import NO_BLOCK, BlockFlag, Ending, FrameFlag
from emutrace.format.reader import RecordingReader

RawFrame = Sequence[int]  # The fields of struct stack_entry.

# A child that ends on another signal, such as SIGPIPE, has not crashed.
CRASH_SIGNALS = (SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP)


@dataclass(frozen=True)
class Frame:
    """`address` is the last instruction that the frame ran: a call, except in the innermost."""

    function: str
    module: str
    address: int | None
    file: str | None = None
    line: int | None = None
    inlined: bool = False  # Its code is part of the frame before it.
    guessed: bool = False
    signal: int | None = None  # It is a handler, and interrupted the frame before it.


@dataclass(frozen=True)
class ThreadStack:
    """A thread's stack at one moment."""

    pid: int
    tid: int
    name: str
    took_fatal_signal: bool
    signal: int | None  # What killed its process, if that is known.
    syscall: str | None  # What it was waiting in.
    frames: tuple[Frame, ...]  # Outermost first.
    cpu: int | None = None  # The vCPU that it was on, in a whole machine.
    fault_address: int | None = None  # What it could not access, if that killed it.


class StackNamer:
    def __init__(self, reader: RecordingReader) -> None:
        self._reader = reader
        self._expand = lru_cache(1 << 16)(self._name)

    def frames(self, raw: Iterable[RawFrame]) -> tuple[Frame, ...]:
        return tuple(frame for entry in raw for frame in self._expand(*entry))

    def thread(self, end: Mapping[str, Any]) -> ThreadStack:
        """From the fields of a `ThreadEnd`, as a recording stores them."""
        return ThreadStack(
            end["pid"],
            end["tid"],
            self._reader.process_table.thread_name(end["process_image"], end["tid"]),
            end["ending"] == Ending.BY_SIGNAL,
            end.get("signal"),
            end["syscall"],
            self.frames(end["frames"]),
            end.get("cpu"),
            end.get("fault_address"),
        )

    def _name(
        self, block: int, instruction: int, function: int, flags: int, signal: int
    ) -> list[Frame]:
        code = self._reader.code
        if block != NO_BLOCK and (row := code.blocks(block, 1)[0])["flags"] & BlockFlag.RENAMED:
            function = int(row["function"])  # The frame may have been stored before that.
        name, module = code.function_name(function), code.module_name(function)
        guessed = bool(flags & FrameFlag.GUESSED)
        handles = signal if flags & FrameFlag.SIGNAL and signal else None
        if block == NO_BLOCK:
            return [Frame(name, module, None, guessed=guessed, signal=handles)]
        address, placement = code.locate(block, instruction)
        table = self._reader.sources.get(placement.module)
        chain = table.at((address - placement.bias) % 2**64) if table else ()
        file, line = chain[0][1:] if chain else (None, None)
        return [
            Frame(name, module, address, file, line, guessed=guessed, signal=handles),
            *(
                Frame(each.function or name, module, address, each.file, each.line, inlined=True)
                for each in chain[1:]
            ),
        ]
