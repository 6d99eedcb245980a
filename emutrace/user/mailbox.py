"""What a guest's exec asks of us, and our answer. The layouts are in plugins/exec/mailbox.h."""

import os
import struct
from ctypes import c_char_p, c_size_t, c_uint32, c_void_p
from enum import IntEnum
from typing import NamedTuple

from emutrace.arch import ALL, Arch
from emutrace.base import native
from emutrace.base.errors import EmutraceError
from emutrace.capture.command import Command
from emutrace.capture.drain import Drain

NOTE, REQUEST = struct.Struct("<8xIII"), struct.Struct("<6Q2i4I")
LAUNCH_BYTES = 16376

_answer = native.function("mailbox_answer", None, c_void_p, c_uint32, c_char_p, c_size_t)
_stand_by = native.function(
    "mailbox_stand_by", None, c_void_p, c_uint32, c_uint32, c_char_p, c_size_t
)
_admit = native.function("mailbox_admit", None, c_void_p, c_uint32)


class News(IntEnum):
    ASKS = 0
    MORE = 1
    FAILED = 2
    ARRIVED = 3
    SIGNALS = 4


class Obstacle(IntEnum):
    NONE = 0
    UNREADABLE = 1
    FORMAT = 2
    PRIVILEGED = 3
    NO_THREADS = 4
    NO_QEMU = 5


class ExecRequest(NamedTuple):
    """Numbers and paths are as the process sees them."""

    device: int  # Of the ELF file.
    inode: int
    root_device: int
    root_inode: int
    socket_inode: int  # 0 unless it has changed its surroundings.
    password: int
    socket: int
    program: int  # The ELF file's descriptor.
    pid: int
    user: int
    obstacle: int
    error: int
    given: str
    real: str
    tools: str  # Its name for a folder with a copy of QEMU, if it wants one.
    socket_name: str
    argv: tuple[str, ...]

    @classmethod
    def unpack(cls, raw: bytes) -> "ExecRequest":
        strings = os.fsdecode(raw[REQUEST.size :]).removesuffix("\0").split("\0")
        given, real, tools, socket_name, name, *arguments = strings
        rest = (given, real, tools, socket_name, (name, *arguments))
        return cls._make((*REQUEST.unpack_from(raw), *rest))


class Mailbox:
    def __init__(self, drain: Drain) -> None:
        self._drain = drain.handle

    def answer(self, ticket: int, qemu: Command | None) -> None:
        """Have the process run its program in this QEMU, or else on the host."""
        text = _pack(qemu or Command((), ()))
        _answer(self._drain, ticket, text, len(text))

    def stand_by(self, arch: Arch, qemu: Command) -> None:
        """Say what runs this architecture's programs when we no longer answer."""
        text, is_big = _pack(qemu), arch.byte_order == "big"
        elf_kind = arch.elf_machine | arch.bits // 32 << 16 | 1 + is_big << 24
        _stand_by(self._drain, ALL.index(arch), elf_kind, text, len(text))

    def admit(self, user: int) -> None:
        """Let this user's QEMUs attach the rings, in place of the last who was admitted."""
        _admit(self._drain, user)


def _pack(qemu: Command) -> bytes:
    text = os.fsencode("\0".join((*qemu.argv, "", *qemu.environment, "", "")))
    if len(text) >= LAUNCH_BYTES - 2:
        raise EmutraceError("QEMU's command line is too long: shorten its paths and variables")
    return text
