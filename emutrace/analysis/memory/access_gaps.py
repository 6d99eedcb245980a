"""Says what a recording's accesses leave out."""

from collections.abc import Iterator

import numpy as np

from emutrace.arch import by_name
from emutrace.format.code import Code
from emutrace.format.reader import RecordingReader

MOST_NAMED = 5


def access_gaps(reader: RecordingReader, pauses: int) -> Iterator[str]:
    head = reader.head
    if pauses:
        yield "the accesses of untraced stretches are missing"
    if functions := head.get("mem_functions"):
        yield f"only the accesses of {', '.join(functions)} were recorded"
    if span := head.get("mem_range"):
        yield f"only accesses from {span[0]:#x} up to {span[1]:#x} were recorded"
    if names := functions_with_unreported_accesses(reader.code):
        more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        yield (
            f"QEMU does not report all accesses of the vector or block instructions in "
            f"{', '.join(names[:MOST_NAMED])}{more}, so some are missing"
        )


def functions_with_unreported_accesses(code: Code) -> list[str]:
    patterns = {
        each.arch: by_name(each.arch).quirks.unreported for each in code.modules if each.arch
    }
    if not any(patterns.values()):
        return []
    blocks, (addresses, _) = code.blocks(), code.instruction_addresses()
    owners = np.repeat(np.arange(len(blocks)), blocks["instructions"])
    firsts = (blocks["code"].astype(np.int64) + blocks["instructions"])[owners]
    places = firsts + (addresses - blocks["address"][owners]).astype(np.int64)
    pool = np.frombuffer(bytes(code.pool) + bytes(4), np.uint8)
    words = sum(pool[places + n].astype(np.uint32) << 8 * n for n in range(4))
    found = set()
    for arch, unreported in patterns.items():
        for mask, value in unreported:
            functions = np.unique(blocks["function"][owners[words & np.uint32(mask) == value]])
            found |= {
                code.function_name(each)
                for each in functions.tolist()
                if code.modules[code.functions[each].module].arch == arch
            }
    return sorted(found)
