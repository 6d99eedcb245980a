"""A replayable recording's chunks, cut into steps: see steps.h."""

from collections.abc import Callable
from typing import NamedTuple

from emutrace.base import c, native
from emutrace.engine.engine import DamagedInput, Engine, Observer, Rows
from emutrace.engine.playback import BATCH_PHRASES
from emutrace.format.events import Words
from emutrace.format.inputs import Inputs


class StepTables(NamedTuple):
    """As struct step_tables."""

    rows: Rows
    path: Words
    ops: Words
    phrases: Rows
    phrase_blocks: Words


class Steps(Observer["c.Steps"]):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, c.observe_steps, c.Steps())
        self._vectors = native.vectors_of(self.state.tables)

    def of_chunk(
        self, engine: Engine, phrased: Words, inputs: Inputs, check: Callable[[], None]
    ) -> StepTables:
        """Run the engine through the next chunk. `check` may raise an error between batches."""
        state, (ops, data), rest = self.state, inputs, phrased
        state.inputs, state.inputs_end = ops.ctypes.data, ops.ctypes.data + ops.nbytes
        state.input_bytes = native.address_of(data)
        c.begin_steps(state, engine.state, phrased)
        while len(rest):
            rest = rest[engine.run_phrases(rest, BATCH_PHRASES) :]
            check()
        c.take_path(state, engine.state, phrased.ctypes.data + phrased.nbytes)
        if state.is_damaged:
            raise DamagedInput
        return StepTables(*(each.take() for each in self._vectors))
