"""Looks up the source positions of the code that ran."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from emutrace import symbols
from emutrace.analysis.names.runtime import is_runtime
from emutrace.format.code import Code
from emutrace.format.shapes import Malformed
from emutrace.format.sources import Line, SourceTable
from emutrace.symbols import Source


class HasSources(Protocol):
    @property
    def has_sources(self) -> bool: ...

    def sources(self, addresses: Sequence[int]) -> list[tuple[Source, ...]]: ...


def source_tables(code: Code, images: Mapping[int, HasSources]) -> Iterator[SourceTable]:
    """`images` are by module. One that knows no positions gets no table."""
    images = {module: image for module, image in images.items() if image.has_sources}
    if not images:
        return
    sizes, (addresses, _) = code.blocks()["instructions"], code.instruction_addresses()
    owners, biases = (np.repeat(each, sizes) for each in code.block_placements())
    order = np.argsort(owners, kind="stable")
    owners, linked = owners[order], (addresses - biases)[order]
    for module, image in images.items():
        own = np.sort(linked[slice(*owners.searchsorted(np.array([module, module + 1], "u8")))])
        own = own[np.diff(own, prepend=~own[:1]) != 0]  # np.unique would import numpy.ma.
        if isinstance(image, symbols.Image) and is_runtime(code.modules[module]):
            table = _as_last_time(module, image, own)
        elif (table := _look_up(module, image, own)) and isinstance(image, symbols.Image):
            units = image.units(own.tolist())
            statements = (each for unit in units for each in unit.statements)
            table = table.with_units([(unit.compiler, unit.lines) for unit in units], statements)
            twins = [each for unit in units for each in unit.twins]
            table = table._replace(twins=np.array(twins, np.uint64).reshape(-1, 4))
        if table:
            yield table


def _as_last_time(
    module: int, image: "symbols.Image", addresses: NDArray[np.uint64]
) -> SourceTable | None:
    """From one run of a program to the next, the same code of the C runtime tends to run."""
    cache, asked = image.source_cache, addresses.tobytes()
    with suppress(Malformed):
        if (parts := cache.load("last")) and parts[0] == asked:
            return SourceTable.unpack(parts[1:])._replace(module=module)
    if table := _look_up(module, image, addresses):
        cache.store("last", [asked, *table.parts()])
    return table


def _look_up(module: int, image: HasSources, addresses: NDArray[np.uint64]) -> SourceTable | None:
    found = image.sources(addresses.tolist())
    chains = {levels: tuple(map(Line._make, levels)) for levels in set(found)}
    return SourceTable.build(module, addresses, [chains[n] for n in found]) if any(chains) else None
