"""The instructions of a window: rows of struct instruction_run, and their accesses."""

import numpy as np

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows


class InstructionRuns(Observer["c.InstructionRuns"]):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, c.observe_instruction_runs, c.InstructionRuns())

    def take(self, is_finished: bool) -> tuple[Rows, Rows]:
        """Until the engine has finished, the last run stays behind: it may yet change."""
        runs, accesses = self.state.runs, self.state.accesses
        if is_finished or not runs.count:
            return runs.take(), accesses.take()
        whole = runs.take(runs.count - 1)
        return whole, accesses.take(int(np.sum(whole["accesses"])))
