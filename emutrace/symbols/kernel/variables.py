"""Finds variables in a kernel built without CONFIG_KALLSYMS_ALL, whose tables name only code."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from emutrace.base.intervals import ADDRESS_SPACE
from emutrace.symbols.kernel.memory import KernelMemory
from emutrace.symbols.kernel.symbols import Symbol

IDENTIFIER = re.compile(rb"[A-Za-z_]\w{0,511}(?=\0)")
ALWAYS_EXPORTED = b"init_task"
MAX_CANDIDATES = 16
MAX_EXPORTS = 1 << 17
MAX_NAME_DISTANCE = 1 << 22
MIN_EXPORTS = 100
MODULE_WORKER = b"do_free_init"
NEARBY_WORDS = 256


def exported_symbols(memory: KernelMemory) -> list[Symbol]:
    """What modules may link to. A row holds a value, a name and a namespace."""
    for field_size in (4, 8):  # Offsets from the field itself, or on RISC-V, pointers.
        fields = np.frombuffer(memory.data, f"<i{field_size}", len(memory.data) // field_size)
        if field_size == 4:
            targets = fields + 4 * np.arange(len(fields), dtype=np.int64)
        else:
            targets = (fields.view(np.uint64) - np.uint64(memory.base)).view(np.int64)
        references = np.flatnonzero(np.isin(targets, _strings(memory, ALWAYS_EXPORTED)))
        for index in references[:MAX_CANDIDATES].tolist():
            earlier = list(_rows(memory, targets.data, index, -3))
            symbols = earlier[:0:-1] + list(_rows(memory, targets.data, index, 3))
            if len(symbols) >= MIN_EXPORTS:
                return symbols
    return []


def module_list_candidates(memory: KernelMemory, worker: int | None) -> list[int]:
    """The empty lists of which one is `modules`. Only a running kernel shows which.

    The source file that defines it also defines a work item, which points at worker.
    """
    words = np.frombuffer(memory.data, "<u8", len(memory.data) // 8)
    pointers = np.flatnonzero(words == np.uint64(worker)).tolist() if worker else []
    # In a work item, an empty list comes before the function.
    items = [at for at in pointers if at >= 2 and int(words[at - 1]) == memory.base + 8 * (at - 2)]
    return [
        memory.base + 8 * index
        for item in items[:1]
        for index in range(max(0, item - NEARBY_WORDS), item + NEARBY_WORDS)
        if words[index : index + 2].tolist() == [memory.base + 8 * index] * 2
    ]


def _strings(memory: KernelMemory, text: bytes) -> list[int]:
    """The linker may have made it the tail of a longer string."""
    return [found.start() for found in islice(re.finditer(text + b"\0", memory.data), 256)]


def _rows(memory: KernelMemory, targets: memoryview, first: int, step: int) -> Iterator[Symbol]:
    """From the row whose name is field number first, for as long as rows have names."""
    for index in range(first, len(targets) if step > 0 else 0, step)[:MAX_EXPORTS]:
        is_near = abs(targets[index] - targets[first]) < MAX_NAME_DISTANCE
        if not is_near or not (name := IDENTIFIER.match(memory.data, targets[index])):
            return
        yield Symbol(name[0], (memory.base + targets[index - 1]) % ADDRESS_SPACE, is_global=True)
