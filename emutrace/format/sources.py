"""The source positions of the code that ran, one table per module."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emutrace.format import chunks
from emutrace.format.shapes import Word, require

LINES = range(2**31)  # Damaged DWARF may give any number.
# Where a compiler has marked that a statement begins. `file` is among the strings. A line whose
# marks did not run has one at the address 0.
STATEMENT = np.dtype([("address", "<u8"), ("file", "<u4"), ("line", "<u4"), ("column", "<u4")])


class Line(NamedTuple):
    function: str | None
    file: str
    line: int


Unit = tuple[str, dict[str, list[Word]]]  # Its compiler, and by file the lines that have code.
Chain = tuple[Line, ...]  # The function itself, then each call that was inlined into it.


@dataclass(eq=False, repr=False)
class _StoredSources:
    module: int
    chains: list[list[Word]]
    strings: list[str | None]
    units: list[Unit]


class SourceTable(NamedTuple):
    module: int
    starts: NDArray[np.uint64]  # Each begins a run of instructions with one position.
    chain_ids: NDArray[np.uint32]
    chains: Sequence[Sequence[int]]  # Flat triples: function, file, line.
    strings: Sequence[str | None]
    units: Sequence[Unit] = ()  # Those of which any code ran.
    statements: NDArray[np.void] = np.empty(0, STATEMENT)  # At one address, in their order.
    # Tells apart inlined calls that have one position: a start, an end, a depth and a number.
    twins: NDArray[np.uint64] = np.empty((0, 4), np.uint64)

    @classmethod
    def build(
        cls, module: int, addresses: NDArray[np.uint64], chains: Sequence[Chain]
    ) -> "SourceTable":
        numbers: dict[Chain, int] = {}
        ids = np.array([numbers.setdefault(chain, len(numbers)) for chain in chains], np.uint32)
        is_new = np.concatenate(([True], ids[1:] != ids[:-1]))
        strings: dict[str | None, int] = {}

        def intern(text: str | None) -> int:
            return strings.setdefault(text, len(strings))

        def triple(each: Line) -> tuple[int, int, int]:
            return intern(each.function), intern(each.file), each.line * (each.line in LINES)

        flat = [[n for each in chain for n in triple(each)] for chain in numbers]
        return cls(module, addresses[is_new], ids[is_new], flat, list(strings))

    def with_units(
        self, units: Sequence[Unit], statements: Iterable[tuple[int, str, int, int]]
    ) -> "SourceTable":
        strings = {text: number for number, text in enumerate(self.strings)}
        rows = [
            (at, strings.setdefault(file, len(strings)), *rest) for at, file, *rest in statements
        ]
        return self._replace(strings=[*strings], units=units, statements=np.array(rows, STATEMENT))

    def at(self, address: int) -> Chain:
        index = int(np.searchsorted(self.starts, np.uint64(address), "right"))
        flat = self.chains[self.chain_ids[index - 1]] if index else ()
        return tuple(
            Line(self.strings[function], self.strings[file] or "", line)
            for function, file, line in zip(flat[::3], flat[1::3], flat[2::3], strict=True)
        )

    def pack(self) -> bytes:
        return chunks.pack(*self.parts())

    def parts(self) -> list[bytes]:
        tables = {"module": self.module, "chains": self.chains, "strings": self.strings}
        tables["units"] = [
            (compiler, {file: [n for n in lines if n in LINES] for file, lines in files.items()})
            for compiler, files in self.units
        ]
        steps = np.diff(self.starts, prepend=np.uint64(0))
        arrays = (steps, self.chain_ids, self.statements, self.twins)
        return [chunks.to_json(tables), *(each.tobytes() for each in arrays)]

    @classmethod
    def unpack(cls, parts: Sequence[bytes]) -> "SourceTable":
        padded = [*parts, b"", b""] if len(parts) >= 3 else parts  # Older ones lack the last two.
        rows = ("<u8", "<u4", STATEMENT, ("<u8", 4))
        tables, (steps, ids, marks, twins) = chunks.tables(padded, _StoredSources, *rows)
        require(len(steps) == len(ids) and (marks["file"] < len(tables.strings)).all())
        require((ids < len(tables.chains)).all() and all(len(c) % 3 == 0 for c in tables.chains))
        triples = np.fromiter(itertools.chain(*tables.chains), np.uint32).reshape(-1, 3)
        require((triples < (len(tables.strings), len(tables.strings), LINES.stop)).all())
        rest = tables.chains, tables.strings, tables.units, marks, twins
        return cls(tables.module, np.cumsum(steps), ids, *rest)
