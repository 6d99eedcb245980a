"""The engine's typed face. Nothing else calls the C."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.base import native
from emutrace.engine.layouts import (
    END_OF_TIME,
    OUTPUTS,
    WAY_FOCUS,
    FunctionFlag,
    Inspect,
    OptionsStruct,
)
from emutrace.format.code import BLOCK, Code, Extent
from emutrace.format.events import Words

# These park their goroutine for good: what they call on the thread's stack never returns.
PARKING = {"runtime.mcall", "runtime.mcall.abi0"}


class EngineOptions(NamedTuple):
    """What the engine gives out besides each function's counts. See struct options."""

    start: int = 0
    end: int = END_OF_TIME
    shortest: int = 0
    tail: int = 0
    pins: int = 0
    fold_depth: int = 0xFFFE
    tree_nodes: int = 0
    slices: bool = False
    syscalls: bool = False
    syscall_stacks: bool = False
    wall_times: bool = False
    accesses: bool = False
    fingerprint: bool = False
    block_counts: bool = False
    call_sites: bool = False
    heeds_requests: bool = False
    clips_counts: bool = False
    memory_notes: bool = False
    placements: bool = False
    thread_stacks: bool = False


class Totals(NamedTuple):
    time: int
    floor: int
    instructions: int
    uncertain_instructions: int
    guessed_frames: int
    gaps: int
    slices: int
    stack_corrections: int
    switches: int
    blind_threads: int
    tree_is_cut: int
    is_damaged: int


class DamagedInput(Exception):
    """The engine was given blocks, events or a state that make no sense."""


_ALL = c_size_t(-1).value
_TotalsStruct = c_uint64 * len(Totals._fields)
_new = native.function("engine_new", c_void_p, POINTER(OptionsStruct))
_free = native.function("engine_free", None, c_void_p)
_define = native.function(
    "engine_define", c_bool, c_void_p, c_char_p, c_size_t, c_char_p, c_size_t, c_size_t
)
_flag = native.function("engine_flag", None, c_void_p, c_uint32, c_uint64, c_bool)
_set_shortest = native.function("engine_set_shortest", None, c_void_p, c_uint64)
_set_tree_root = native.function("engine_set_tree_root", None, c_void_p, c_uint32, c_uint32)
_run = native.function("engine_run", c_size_t, c_void_p, c_void_p, c_size_t, c_size_t)
_takes_phrases = native.function("engine_takes_phrases", c_bool, c_void_p)
_run_phrases = native.function(
    "engine_run_phrases", c_size_t, c_void_p, c_void_p, c_size_t, c_size_t, c_bool
)
_inspect = native.function(
    "engine_inspect", c_size_t, c_void_p, c_void_p, c_size_t, c_size_t, c_uint32
)
_keep_last_run = native.function("engine_keep_last_run", None, c_void_p)
_is_overgrown = native.function("engine_is_overgrown", c_bool, c_void_p)
_effort = native.function("engine_effort", c_uint64, c_void_p)
_totals = native.function("engine_totals", None, c_void_p, c_void_p)
_begin_open_slices = native.function("engine_begin_open_slices", None, c_void_p)
_finish = native.function("engine_finish", None, c_void_p)
_hand_over = native.function("engine_hand_over", None, c_void_p)
_follow = native.function(
    "engine_follow", c_bool, c_void_p, c_char_p, c_size_t, c_char_p, c_size_t, c_char_p
)
_total_sites = native.function("engine_total_sites", None, c_void_p)
_save = native.function("engine_save", None, c_void_p)
_restore = native.function("engine_restore", c_bool, c_void_p, c_char_p, c_size_t, c_uint64)
_take_earliest_wake = native.function("engine_take_earliest_wake", c_uint64, c_void_p)
_catch_up = native.function("engine_catch_up", None, c_void_p)
_output = native.function("engine_output", c_void_p, c_void_p, c_char_p, c_bool, POINTER(c_size_t))


class Engine:
    def __init__(self, code: Code, options: EngineOptions) -> None:
        self._engine = _new(OptionsStruct(**options._asdict()))
        self._release = _free  # The module's globals may be gone by the time of __del__.
        self._known = Extent()
        self.code = code
        self.inspects = Inspect(0)  # What to look at closely; see inspection.c.

    def __del__(self) -> None:
        self._release(self._engine)

    def learn_code(self) -> None:
        """Take in what was added to the code since the last time."""
        blocks = bytes(self.code.block_rows[self._known.block_bytes :])
        pool = bytes(self.code.pool[self._known.pool_bytes :])
        first, self._known = self._known.functions, self.code.extent
        count = len(blocks) // BLOCK.itemsize
        if not _define(self._engine, blocks, count, pool, len(pool), self._known.functions):
            raise DamagedInput
        for number, function in enumerate(self.code.functions[first:], first):
            if function.name in PARKING:
                self.flag(number, FunctionFlag.PARKS)
            elif function.name and self.code.modules[function.module].path is None:
                self.flag(number, FunctionFlag.GENERATED)

    def run(self, words: Words, enough: int | None = None) -> int:
        """Replay, and say how many words that took. It stops just before a function flagged
        STOPS is entered, and at the first whole record past `enough` words. With `enough`, it
        also stops after about a second's effort."""
        count = len(words)
        given = (self._engine, words.ctypes.data, count, enough or _ALL)
        taken = _inspect(*given, self.inspects) if self.inspects else _run(*given)
        return self._checked(taken, count)

    @property
    def takes_phrases(self) -> bool:
        return not self.inspects and bool(_takes_phrases(self._engine))

    def run_phrases(self, words: Words, enough: int | None = None) -> int:
        """As `run`, but several times as quick."""
        count = len(words)
        given = (self._engine, words.ctypes.data, count, enough or _ALL)
        return self._checked(_run_phrases(*given, False), count)

    def learn_phrases(self, phrased: Words) -> None:
        """Take only the definitions, from events that `run` has had."""
        _run_phrases(self._engine, phrased.ctypes.data, len(phrased), _ALL, True)

    def _checked(self, taken: int, count: int) -> int:
        if taken < count and self.totals().is_damaged:
            raise DamagedInput
        return taken

    def flag(self, function: int, flag: FunctionFlag, is_set: bool = True) -> None:
        _flag(self._engine, function, flag, is_set)

    def set_shortest(self, length: int) -> None:
        _set_shortest(self._engine, length)

    def set_tree_root(self, process_image: int, label: int) -> None:
        """Hang a process image's stacks under a node that has `label` for its function."""
        _set_tree_root(self._engine, process_image, label)

    def follow(
        self,
        marks: NDArray[Any],
        keys: NDArray[Any],
        thread: tuple[int, int] | None = None,
        until: int = END_OF_TIME,
    ) -> None:
        """Sum up each thread's way, or list that of one process image and tid. See ways.h."""
        focus = np.array((until, *(thread or (0, 0)), bool(thread), 0), WAY_FOCUS)
        tables = (marks.tobytes(), len(marks), keys.tobytes(), len(keys))
        if not _follow(self._engine, *tables, focus.tobytes()):
            raise DamagedInput

    def total_sites(self) -> None:
        """Count, for each block, the instructions of the calls that it made."""
        _total_sites(self._engine)

    def totals(self) -> Totals:
        values = _TotalsStruct()
        _totals(self._engine, values)
        return Totals(*values)

    @property
    def is_overgrown(self) -> bool:
        """Whether it has more threads or frames than a recording may. It takes a look at each."""
        return bool(_is_overgrown(self._engine))

    @property
    def effort(self) -> int:
        """Through how many frames, stacks and threads it has searched."""
        return int(_effort(self._engine))

    def begin_open_slices(self) -> None:
        _begin_open_slices(self._engine)

    def keep_last_run(self) -> None:
        """Empty the runs and their accesses but for the last, which may yet change."""
        _keep_last_run(self._engine)

    def finish(self) -> None:
        """End every frame and thread that is still open."""
        _finish(self._engine)

    def hand_over(self) -> None:
        """Before `finish`: leave out what an engine that is restored from here will count."""
        _hand_over(self._engine)

    def save(self) -> bytes:
        _save(self._engine)
        return self.take("saved").tobytes()

    def restore(self, state: bytes, earliest_wake: int = END_OF_TIME) -> None:
        if not _restore(self._engine, state, len(state), earliest_wake):
            raise DamagedInput

    def take_earliest_wake(self) -> int:
        """Give the earliest time at which a thread has gone on behind the others, and forget it."""
        return int(_take_earliest_wake(self._engine))

    def catch_up(self) -> None:
        """Move every thread's clock to the latest."""
        _catch_up(self._engine)

    def take(self, output: str) -> NDArray[Any]:
        """Give what has gathered in an output, and empty it."""
        return self._copy(output, take=True)

    def peek(self, output: str) -> NDArray[Any]:
        return self._copy(output, take=False)

    def _copy(self, output: str, take: bool) -> NDArray[Any]:
        size = c_size_t()
        address = _output(self._engine, output.encode(), take, size)
        items = np.empty(size.value // OUTPUTS[output].itemsize, OUTPUTS[output])
        if size.value:
            ctypes.memmove(items.ctypes.data, address, size.value)
        return items
