"""The names of a module's variables. Only a recording of accesses has them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.format import chunks
from emutrace.format.shapes import require


@dataclass(eq=False, repr=False)
class _StoredVariables:
    module: int
    names: list[str]


class VariableTable(NamedTuple):
    module: int
    addresses: NDArray[np.uint64]  # The linker's, rising.
    sizes: NDArray[np.uint64]
    names: Sequence[str]

    @classmethod
    def build(cls, module: int, variables: Iterable[tuple[int, int, str]]) -> "VariableTable":
        rows = sorted(set(variables))
        numbers = np.array([row[:2] for row in rows], np.uint64).reshape(-1, 2)
        return cls(module, numbers[:, 0], numbers[:, 1], [row[2] for row in rows])

    def at(self, address: int) -> tuple[str, int] | None:
        """Give the variable that holds a byte, and the byte's offset in it."""
        index = int(np.searchsorted(self.addresses, np.uint64(address), "right")) - 1
        if index < 0 or (offset := address - int(self.addresses[index])) >= self.sizes[index]:
            return None
        return self.names[index], offset

    def pack(self) -> bytes:
        tables = chunks.to_json({"module": self.module, "names": self.names})
        steps = np.diff(self.addresses, prepend=np.uint64(0))
        return chunks.pack(tables, steps.tobytes(), self.sizes.tobytes())

    @classmethod
    def unpack(cls, parts: Sequence[bytes]) -> "VariableTable":
        tables, (steps, sizes) = chunks.tables(parts, _StoredVariables, "<u8", "<u8")
        require(len(steps) == len(sizes) == len(tables.names))
        return cls(tables.module, np.cumsum(steps), sizes, tables.names)
