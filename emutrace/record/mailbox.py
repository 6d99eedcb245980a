"""A guest's exec, waiting in shared memory for our answer."""

import ctypes
import os
from collections.abc import Callable
from ctypes import POINTER, c_int, c_size_t, c_uint32, c_void_p
from typing import NamedTuple

from emutrace import native, wire
from emutrace.record.command import Command

_open = native.function("mailbox_open", c_void_p, c_int, POINTER(c_size_t))
_close = native.function("mailbox_close", None, c_void_p, c_uint32)


class ExecRequest(NamedTuple):
    path: str
    argv: tuple[str, ...]
    environment: tuple[str, ...]


def answer_exec(mailbox_id: int, decide: Callable[[ExecRequest], Command | None]) -> None:
    """Have the guest's process run the command that `decide` gives, or else its own exec."""
    capacity = c_size_t()
    address = _open(mailbox_id, capacity)
    if not address:
        return
    state = wire.MAILBOX_DECLINED
    try:
        mailbox = memoryview((ctypes.c_char * capacity.value).from_address(address)).cast("B")
        text = mailbox[wire.MAILBOX_TEXT_AT :]
        size, arguments, _ = wire.MAILBOX_COUNTS.unpack_from(mailbox, wire.MAILBOX_COUNTS_AT)
        path, *strings = os.fsdecode(bytes(text[:size])).removesuffix("\0").split("\0")
        command = decide(ExecRequest(path, tuple(strings[:arguments]), tuple(strings[arguments:])))
        if command:
            answer = os.fsencode("\0".join((command.argv[0], *command.argv, *command.environment)))
            text[: len(answer) + 1] = answer + b"\0"
            counts = (len(answer) + 1, len(command.argv), len(command.environment))
            wire.MAILBOX_COUNTS.pack_into(mailbox, wire.MAILBOX_COUNTS_AT, *counts)
            state = wire.MAILBOX_RUN
    finally:
        _close(address, state)
