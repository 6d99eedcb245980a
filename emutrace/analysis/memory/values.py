"""Reads the rows of struct memory_access as a guest would."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace import syscalls
from emutrace.arch import by_name
from emutrace.base.c import NO_SYSCALL, SIGNAL_FRAME
from emutrace.format.processes import ProcessTable

WIDEST_NUMBER = 16


def stored_bytes(value: int, size: int) -> bytes:
    return (value % (1 << 8 * size)).to_bytes(size, "little")


def as_number(process_table: ProcessTable, process_image: int, data: bytes | None) -> int | None:
    if data is None or len(data) > WIDEST_NUMBER:
        return None
    return int.from_bytes(
        data, by_name(process_table.process_images[process_image].arch).byte_order
    )


def syscall_name(process_table: ProcessTable, process_image: int, number: int) -> str | None:
    if number >= SIGNAL_FRAME:
        return None
    return syscalls.name(by_name(process_table.process_images[process_image].arch), number)


def signal_of(number: int) -> int | None:
    """Take it from the `syscall` of an access. It is 0 if its number is not known."""
    return number - SIGNAL_FRAME if SIGNAL_FRAME <= number < NO_SYSCALL else None


def is_by_syscall(numbers: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(numbers < SIGNAL_FRAME)
