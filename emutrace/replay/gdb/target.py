"""What the server asks of a run that is held for gdb."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple


class Watchpoint(NamedTuple):
    kind: str  # As a stop names it: "watch" for stores, "rwatch" for loads, "awatch" for both.
    address: int
    size: int


class Motion(NamedTuple):
    is_forward: bool
    stepped: int | None  # The thread that is to run one instruction. None goes on to a stop.
    only: int | None  # If set, gdb can take no stop of another thread.
    breakpoints: Collection[int]
    watchpoints: Collection[Watchpoint]
    passed_signals: Collection[int]  # Those at which gdb would not stop.
    is_interrupted: Callable[[], bool]  # By Ctrl-C.


class Stop(NamedTuple):
    tid: int
    # Or "breakpoint", "begin", "end", "crash", "signal", "interrupt" or "goto".
    cause: "str | Watchpoint" = "step"
    signal: int = 0  # Linux's number for the one that is about to be delivered.


class DebugTarget(ABC):
    """It stands just before one instruction. Any method may raise an EmutraceError."""

    documents: Collection[str] = ()  # What else gdb may read with qXfer.

    @abstractmethod
    def stop(self) -> Stop:
        """Say which thread runs that instruction, and whether it crashes there."""

    @abstractmethod
    def threads(self) -> Mapping[int, str]:
        """Give their names by their ids, which are above 0."""

    @abstractmethod
    def description(self, name: str) -> bytes | None:
        """Give a file of gdb's description of the registers, starting from target.xml."""

    @abstractmethod
    def registers(self, tid: int, number: int | None) -> bytes:
        """Give one, or the general ones, in hexadecimal as `p` and `g` do."""

    @abstractmethod
    def memory(self, address: int, size: int) -> bytes:
        """Give as many of the bytes as can be read."""

    @abstractmethod
    def move(self, motion: Motion) -> Stop: ...

    @abstractmethod
    def when(self) -> int: ...

    @abstractmethod
    def goto(self, time: int) -> str:
        """Say what the user should know of that moment, or nothing."""

    def document(self, what: str) -> bytes | None:
        return None

    def thread_locals(self, tid: int, library: int) -> int | None:
        """Give the address of a thread's own variables in a library, by its entry in the list."""
        return None
