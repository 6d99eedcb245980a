"""Gives the nameless implementations of an indirect function, such as memcpy, its name.

A resolver has no other business than to return one of them. So an address that it takes, and at
which an unwind record begins, is an implementation.
"""

from collections.abc import Iterable

import numpy as np

from emutrace.arch import symbol_quirks
from emutrace.symbols.elf import Elf
from emutrace.symbols.model import Lookup
from emutrace.symbols.symbol_rows import FUNC, IFUNC, Symbols

MAX_RESOLVER_SIZE = 2048


def taken_by(elf: Elf, start: int, end: int) -> Iterable[int]:
    """The addresses that this code loads into registers, as far as they can be told."""
    find = symbol_quirks(elf.machine).addresses_taken
    return find(elf.loaded(start, end - start), start) if find else ()


def ifunc_targets(elf: Elf, symbols: Symbols, unwind_span_at: Lookup) -> Symbols:
    """A symbol for each implementation. One that several resolvers share gets all their names."""
    resolvers = symbols.rows[symbols.rows["kind"] == IFUNC]
    targets = []
    for index, (start, end) in enumerate(resolvers[["start", "end"]].tolist()):
        if end - start <= MAX_RESOLVER_SIZE:
            for address in taken_by(elf, start, end):
                record = unwind_span_at(address)
                if record.function and record.function.entry == address:
                    targets.append((index, address, record.end))
    table = np.array(targets, np.uint64).reshape(-1, 3)
    rows = resolvers[table[:, 0].astype(np.int64)]
    rows["start"], rows["end"], rows["limit"] = table[:, 1], table[:, 2], table[:, 2]
    rows["kind"] = FUNC
    return Symbols(rows, symbols.names)
