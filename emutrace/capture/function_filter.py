"""Keeps only the accesses that some functions make themselves."""

from collections.abc import Iterator, Sequence

import numpy as np

from emutrace.analysis.names.function_names import goes_by, no_such_function
from emutrace.capture.drain import Drain
from emutrace.format.code import Code


class FunctionFilter:
    def __init__(self, names: Sequence[str], code: Code, drain: Drain) -> None:
        self._names, self._code, self._drain = names, code, drain
        self._is_wanted: list[bool] = []
        self._unmet = set(names)
        self._blocks_seen = 0

    def learn_code(self) -> None:
        if not self._names:
            return
        for function in range(len(self._is_wanted), len(self._code.functions)):
            met = {wanted for wanted in self._names if goes_by(self._code, function, wanted)}
            self._is_wanted.append(bool(met))
            self._unmet -= met
        blocks, is_wanted = self._code.blocks(self._blocks_seen), np.array(self._is_wanted, bool)
        self._blocks_seen += len(blocks)
        in_tail = is_wanted[blocks["tail_function"]] & (blocks["tail_instructions"] > 0)
        self._drain.mute((~(is_wanted[blocks["function"]] | in_tail)).tobytes())

    def unmet(self) -> Iterator[str]:
        for name in sorted(self._unmet):
            yield f"--mem-function: {no_such_function(self._code, name)}"
