"""Whether a file is the one whose code ran. Its build id is not enough, since that may be fixed."""

import numpy as np

from emutrace.format.reader import RecordingReader
from emutrace.symbols import Image

MOST_PATCHED = 0.25  # Of the blocks of a kernel, of firmware, or of code with relocations in it.


def is_that_build(reader: RecordingReader, module: int, image: Image) -> bool:
    """A split debug file has no code, so then only its bounds and any recorded lines can tell."""
    code = reader.code
    modules, biases = code.block_placements()
    blocks, biases = code.blocks()[modules == module], biases[modules == module]
    addresses = (blocks["address"] - biases).tolist()
    starts = blocks["code"] + blocks["instructions"]
    pieces = zip(addresses, starts.tolist(), blocks["size"].tolist(), strict=True)
    strange = sum(not image.may_hold(at, code.pool[start : start + n]) for at, start, n in pieces)
    is_patched = code.modules[module].space != "user" or image.has_text_relocations
    if strange > MOST_PATCHED * len(blocks) * is_patched:
        return False
    if (table := reader.sources.get(module)) is None or not image.has_sources:
        return True
    known = np.unique(table.starts).tolist()
    return all(
        [each.line for each in table.at(address)] == [each.line for each in levels]
        for address, levels in zip(known, image.sources(known), strict=True)
    )
