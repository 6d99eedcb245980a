"""The stack machine's typed face, and the base of its observers."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from numpy.typing import NDArray

from emutrace.base import c, native
from emutrace.format.code import Code, Extent
from emutrace.format.events import Words

END_OF_TIME = 2**64 - 1
# These park their goroutine for good: what they call on the thread's stack never returns.
RUNTIME_FLAGS = {
    **dict.fromkeys(("runtime.mcall", "runtime.mcall.abi0"), c.FunctionFlag.PARKS),
    **dict.fromkeys(("runtime.morestack", "runtime.morestack.abi0"), c.FunctionFlag.PREEMPTS),
}

Rows = NDArray[Any]  # Of a C struct.
State = TypeVar("State", bound=native.Struct)


class Window(NamedTuple):
    """The times that observers are asked about."""

    start: int = 0
    end: int = END_OF_TIME
    clips_counts: bool = False  # Of functions, to the window. Any observer of frames does that too.


WHOLE_RUN = Window()


class DamagedInput(Exception):
    """The engine was given blocks, events or a state that make no sense."""


class Engine:
    def __init__(self, code: Code, window: Window = WHOLE_RUN) -> None:
        self.state = c.Engine.from_address(c.engine_new(*window))
        self._free = c.engine_free  # The module's globals may be gone by the time of __del__.
        self._known, self._frame_words = Extent(), 0
        self.code, self.window = code, window
        self.observers: list[Observer[Any]] = []

    def __del__(self) -> None:
        self._free(self.state)

    def learn_code(self) -> None:
        """Take in what was added to the code since the last time."""
        assert not any(each.needs_all_code for each in self.observers)
        blocks = bytes(self.code.block_rows[self._known.block_bytes :])
        pool = bytes(self.code.pool[self._known.pool_bytes :])
        first, self._known = self._known.functions, self.code.extent
        count = len(blocks) // c.Block.dtype.itemsize
        if not c.engine_define(self.state, blocks, count, pool, len(pool), self._known.functions):
            raise DamagedInput
        for number, function in enumerate(self.code.functions[first:], first):
            if function.name in RUNTIME_FLAGS:
                c.engine_flag(self.state, number, RUNTIME_FLAGS[function.name], True)
            elif function.name and self.code.modules[function.module].path is None:
                c.engine_flag(self.state, number, c.FunctionFlag.GENERATED, True)

    def claim_frame_word(self) -> int:
        """Give an observer the index of one of `words` in struct frame."""
        assert self._frame_words < c.FRAME_WORDS, "other observers have all of a frame's words"
        self._frame_words += 1
        return self._frame_words - 1

    def stop_at(self, function: int, stops: bool = True) -> None:
        c.engine_flag(self.state, function, c.FunctionFlag.STOPS, stops)

    def run(self, words: Words, enough: int | None = None) -> int:
        """Run events, and say how many words that took. It stops just before it enters a function
        of `stop_at`, and at the first whole record past `enough` words. With `enough`, it also
        stops after about a second's effort."""
        return self._run(words, enough, c.EventForm.BLOCKS)

    @property
    def takes_phrases(self) -> bool:
        """Whatever may stop between two blocks needs them spelled out."""
        return not (self.state.stops or any(each.may_stop for each in self.observers))

    def run_phrases(self, words: Words, enough: int | None = None) -> int:
        """As `run`, but several times as quick."""
        return self._run(words, enough, c.EventForm.PHRASES)

    def learn_phrases(self, phrased: Words) -> None:
        """Take only the definitions, from events that `run` has had."""
        self._run(phrased, None, c.EventForm.DEFINITIONS)

    def _run(self, words: Words, enough: int | None, form: int) -> int:
        taken = c.engine_run(self.state, words, len(words), enough or 2**64 - 1, form)
        if self.state.is_damaged:
            raise DamagedInput
        return taken

    def totals(self) -> "c.Totals":
        c.engine_totals(self.state, totals := c.Totals())
        return totals

    def functions(self) -> Rows:
        """Each one's struct function. Its counts are whole once the engine has finished."""
        return self.state.functions.peek()

    @property
    def is_overgrown(self) -> bool:
        """Whether it has more threads or frames than a recording may. It takes a look at each."""
        return c.engine_is_overgrown(self.state)

    def finish(self) -> None:
        """End every frame and thread that is still open."""
        c.engine_finish(self.state)

    def hand_over(self) -> None:
        """Before `finish`: leave out what an engine that is restored from here will count."""
        c.engine_hand_over(self.state)

    def save(self) -> bytes:
        c.engine_save(self.state)
        return self.state.saved.take().tobytes()

    def restore(self, state: bytes, earliest_wake: int = END_OF_TIME) -> None:
        if not c.engine_restore(self.state, state, len(state), earliest_wake):
            raise DamagedInput

    def take_earliest_wake(self) -> int:
        """Give the earliest time at which a thread has gone on behind the others, and forget it."""
        time, self.state.earliest_wake = self.state.earliest_wake, END_OF_TIME
        return time

    def catch_up(self) -> None:
        """Move every thread's clock to the latest."""
        c.engine_catch_up(self.state)


class Observer(Generic[State]):
    """Attaches a struct of observers/ to an engine that has not run yet, and owns its vectors."""

    needs_all_code = False  # It has a table by block or by function, so no code may be added.
    may_stop = False  # Its C may set engine.is_stopped.

    def __init__(self, engine: Engine, observe: Callable[[Any, Any], None], state: State) -> None:
        self.state, self._free = state, c.engine_free_items
        self._vectors = native.vectors_of(state)
        engine.observers.append(self)
        observe(engine.state, state)

    def take_rows(self) -> Rows:
        """Empty the first vector of its state."""
        return self._vectors[0].take()

    def __del__(self) -> None:
        for vector in getattr(self, "_vectors", ()):
            self._free(vector.items)
