"""Reads the rows of layouts.MEMORY_ACCESS as a guest would."""

from emutrace import syscalls
from emutrace.arch import by_name
from emutrace.replay.layouts import NO_SYSCALL
from emutrace.store.roster import Roster

WIDEST_NUMBER = 16


def stored_bytes(value: int, size: int) -> bytes:
    return (value % (1 << 8 * size)).to_bytes(size, "little")


def as_number(roster: Roster, scope: int, data: bytes | None) -> int | None:
    if data is None or len(data) > WIDEST_NUMBER:
        return None
    return int.from_bytes(data, by_name(roster.scopes[scope].arch).byte_order)


def syscall_name(roster: Roster, scope: int, number: int) -> str | None:
    if number == NO_SYSCALL:
        return None
    return syscalls.name(by_name(roster.scopes[scope].arch), number)
