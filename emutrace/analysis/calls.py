"""Every call, as NumPy batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.names.function_names import find_functions
from emutrace.base.c import SliceFlag
from emutrace.engine.engine import Engine, Window
from emutrace.engine.observers.slices import Slices
from emutrace.engine.playback import Playback, Progress
from emutrace.format.code import Code
from emutrace.format.reader import RecordingReader

CALL = np.dtype(
    [
        *((name, "u8") for name in ("start", "end")),
        *((name, "u4") for name in ("function", "pid", "tid", "fibre")),
        ("depth", "u2"),
        ("called", "?"),
        ("guessed", "?"),
        ("instructions", "u8"),
    ]
)
_OWNER = np.dtype([(name, "u4") for name in ("pid", "tid", "fibre")])

Calls = NDArray[np.void]


@dataclass(frozen=True)
class Function:
    name: str
    module: str
    space: str  # "user", "kernel" or "firmware".


class Functions(Sequence[Function]):
    """By the `function` of a call."""

    def __init__(self, code: Code) -> None:
        self._code = code

    def __len__(self) -> int:
        return len(self._code.functions)

    @overload
    def __getitem__(self, index: int) -> Function: ...

    @overload
    def __getitem__(self, index: slice) -> list[Function]: ...

    def __getitem__(self, index: int | slice) -> Function | list[Function]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        code = self._code
        return Function(code.function_name(index), code.module_name(index), code.space(index))

    def named(self, name: str) -> list[int]:
        """Several files may have a function of one name."""
        return [each for each in range(len(self)) if self._code.function_name(each) == name]


class CallReader(Slices):
    def __init__(self, engine: Engine, with_syscalls: bool = False) -> None:
        super().__init__(engine, with_syscalls)
        self._owners = np.zeros(0, _OWNER)  # By context.

    def take(self) -> Calls:
        for context, _, pid, tid, is_fibre in self.take_tracks().tolist():
            if context >= len(self._owners):
                self._owners = np.append(self._owners, np.zeros(context + 1, _OWNER))
            self._owners[context] = pid, tid, context if is_fibre else 0
        slices = self.take_rows()
        slices = slices.compress(slices["flags"] & SliceFlag.SYSCALL == 0)
        calls = np.empty(len(slices), CALL)
        for name in ("start", "end", "depth", "instructions"):
            calls[name] = slices[name]
        for name in ("pid", "tid", "fibre"):
            calls[name] = self._owners[name][slices["context"]]
        calls["function"] = slices["name"]
        calls["called"] = slices["flags"] & SliceFlag.CALLED
        calls["guessed"] = slices["flags"] & SliceFlag.GUESSED
        return calls


def call_batches(
    reader: RecordingReader, window: Window, function: str | None, progress: Progress | None
) -> Iterator[Calls]:
    """A bad name fails at once, not at the first batch."""
    wanted = None if function is None else find_functions(reader, function)
    return _batches(Playback(reader, window), wanted, progress)


def _batches(
    playback: Playback, wanted: list[int] | None, progress: Progress | None
) -> Iterator[Calls]:
    call_reader = CallReader(playback.engine)
    for _ in playback.batches(progress):
        calls = call_reader.take()
        if wanted is not None:
            calls = calls.compress(np.isin(calls["function"], wanted))
        if len(calls):
            yield calls
