"""Looks up the source positions of the code that ran."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from emutrace.analysis.runtime import is_runtime
from emutrace.store.code import Code
from emutrace.store.sources import Line, SourceTable
from emutrace.symbols import Image, Source


class Sourced(Protocol):
    @property
    def has_sources(self) -> bool: ...

    def sources(self, addresses: Sequence[int]) -> list[tuple[Source, ...]]: ...


def source_tables(code: Code, images: Mapping[int, Sourced]) -> Iterator[SourceTable]:
    """`images` are by module. One that knows no positions gets no table."""
    images = {module: image for module, image in images.items() if image.has_sources}
    if not images:
        return
    blocks, (addresses, _) = code.blocks(), code.instruction_addresses()
    places = np.repeat(blocks["placement"], blocks["instructions"])
    placements = np.array(code.placements, np.uint64)
    owners, linked = placements[places, 0], addresses - placements[places, 1]
    for module, image in images.items():
        own = np.unique(linked[owners == module])
        found = image.sources(own.tolist())
        chains = {
            id(levels): tuple(Line(each.function, each.file, each.line) for each in levels)
            for levels in {id(levels): levels for levels in found}.values()
        }
        if any(chains.values()):
            table = SourceTable.build(module, own, [chains[id(levels)] for levels in found])
            if isinstance(image, Image) and not is_runtime(code.modules[module]):
                table = replace(table, units=image.units(own.tolist()))
            yield table
