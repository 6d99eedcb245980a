"""What a guest's exec asks of us, and our answer. The layouts are in plugins/mailbox.h."""

import os

from emutrace.arch import ALL, Arch
from emutrace.base import c
from emutrace.base.errors import EmutraceError
from emutrace.capture.command import Command
from emutrace.capture.drain import Drain


class ExecRequest(c.ExecRequest):
    """Numbers and paths are as the process sees them."""

    given: str
    real: str
    tools: str  # Its name for a folder with a copy of QEMU, if it wants one.
    socket_name: str
    argv: tuple[str, ...]

    @classmethod
    def unpack(cls, data: bytes) -> "ExecRequest":
        request, rest = cls.split(data)
        strings = os.fsdecode(rest).removesuffix("\0").split("\0")
        request.given, request.real, request.tools, request.socket_name, name, *arguments = strings
        request.argv = (name, *arguments)
        return request


class Mailbox:
    def __init__(self, drain: Drain) -> None:
        self._drain = drain.handle

    def answer(self, ticket: int, qemu: Command | None) -> None:
        """Have the process run its program in this QEMU, or else on the host."""
        text = _pack(qemu or Command((), ()))
        c.mailbox_answer(self._drain, ticket, text, len(text))

    def stand_by(self, arch: Arch, qemu: Command) -> None:
        """Say what runs this architecture's programs when we no longer answer."""
        text, is_big = _pack(qemu), arch.byte_order == "big"
        elf_kind = arch.elf_machine | arch.bits // 32 << 16 | 1 + is_big << 24
        c.mailbox_stand_by(self._drain, ALL.index(arch), elf_kind, text, len(text))

    def admit(self, user: int) -> None:
        """Let this user's QEMUs attach the rings, in place of the last who was admitted."""
        c.mailbox_admit(self._drain, user)


def _pack(qemu: Command) -> bytes:
    text = os.fsencode("\0".join((*qemu.argv, "", *qemu.environment, "", "")))
    if len(text) >= c.LAUNCH_BYTES - 2:
        raise EmutraceError("QEMU's command line is too long: shorten its paths and variables")
    return text
