"""Accesses that nothing orders, and the locks that threads take inside others: see races.h."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows
from emutrace.engine.observers.locks import Locks


class Races(Observer["c.Races"]):
    needs_all_code = True

    def __init__(
        self,
        engine: Engine,
        locks: Locks,
        roles: NDArray[np.uint8],
        waits: NDArray[np.uint32],
        arches: NDArray[np.uint8],
        variables: Rows,
    ) -> None:
        """The arrays are as struct races describes them."""
        self._kept, self._free_state = (locks, roles, waits, arches, variables), c.race_state_free
        state = c.Races(ctypes.addressof(locks.state), roles.ctypes.data, waits.ctypes.data)
        state.arches, state.image_count = arches.ctypes.data, len(arches)
        state.variables, state.variable_ranges = variables.ctypes.data, len(variables)
        state.word, state.state = engine.claim_frame_word(), c.race_state_new()
        super().__init__(engine, c.observe_races, state)

    def __del__(self) -> None:
        self._free_state(self.state.state)
        super().__del__()
