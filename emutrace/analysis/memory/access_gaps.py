"""Says what a recording's accesses leave out."""

from collections.abc import Iterator

import numpy as np

from emutrace.analysis.memory.aliases import SHARED, WHOLE_MACHINE, every_view, is_machines
from emutrace.analysis.memory.places import Places, Target
from emutrace.arch import KERNEL_HALF, by_name
from emutrace.base.c import SHARED_BY_NAME
from emutrace.format.code import Code
from emutrace.format.reader import RecordingReader

MOST_NAMED = 5
UNLESS_LOADED = "is missing unless its bytes were loaded afterwards"


def access_gaps(reader: RecordingReader, pauses: int) -> Iterator[str]:
    head = reader.head
    if pauses:
        yield "the accesses of untraced stretches are missing"
    if functions := head.get("mem_functions"):
        yield f"only the accesses of {', '.join(functions)} were recorded"
    if span := head.get("mem_range"):
        yield f"only accesses from {span[0]:#x} up to {span[1]:#x} were recorded"
    has_predicated = reader.takes_turns and has_default_vectors(head.get("cpu"))
    has_predicated &= reader.executes_again or not head.get("replayable")
    if names := functions_with_unreported_accesses(reader.code, has_predicated):
        more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        yield (
            f"QEMU does not report all accesses of the vector or block instructions in "
            f"{', '.join(names[:MOST_NAMED])}{more}, so some are missing"
            + "; who-wrote and --watch do find what they change"
            * reader.executes_again
        )


def has_default_vectors(cpu: str | None) -> bool:
    """Only then does a replay work out the predicated accesses."""
    return cpu is None or (cpu.partition(",")[0] == "max" and "sve" not in cpu)


def gaps_at(reader: RecordingReader, places: Places, target: Target) -> Iterator[str]:
    """Say what may be wrong with an answer about this place in particular."""
    if any(v.space == SHARED and v.first & SHARED_BY_NAME for v in every_view(reader, [target])):
        yield f"it is shared: a write to its file, or from outside the trace, {UNLESS_LOADED}"
    facts = reader.memory_facts
    if any(start < target.span.stop and target.start < end for start, end in facts.stale):
        yield f"it maps a file that was written afterwards: such a write {UNLESS_LOADED}"
    for process_image, command in facts.lent.items():
        if target.process_images is None or process_image in target.process_images:
            yield f"a driver's write behind a pointer, as for ioctl {command:#x}, {UNLESS_LOADED}"
            break
    if not is_machines(reader, target):
        return
    name, _, offset = (places.name_at(WHOLE_MACHINE, target.start) or "").partition("+")
    if name in ("", "init_stack") or target.start < KERNEL_HALF:
        yield f"a write by a device, by a trap or through another address {UNLESS_LOADED}"
    # A kernel that lists only its exported variables lacks this one.
    is_full = any("linux_banner" in each.names for each in reader.variables.values())
    if name and target.start >= KERNEL_HALF and not is_full and int(offset or 0) + target.size > 8:
        yield f"{name} has no known size, so this may be a neighbour: give one, as in {name}:8"


def functions_with_unreported_accesses(code: Code, has_predicated: bool = False) -> list[str]:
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
        is_known = np.zeros(len(places), np.bool_)
        for mask, value in by_name(arch).quirks.predicated if has_predicated else ():
            is_known |= words & np.uint32(mask) == value
        for mask, value in unreported:
            is_missing = (words & np.uint32(mask) == value) & ~is_known
            functions = np.unique(blocks["function"][owners[is_missing]])
            found |= {
                code.function_name(each)
                for each in functions.tolist()
                if code.modules[code.functions[each].module].arch == arch
            }
    return sorted(found)
