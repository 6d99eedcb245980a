"""Our part in confining a QEMU that runs a stranger's guest. plugins/system/confinement.c has the
rest."""

import ctypes
import errno
import os
import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from emutrace.base.errors import EmutraceError

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
IO_URING_SETUP = 425  # On every host.
FETCH, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ERRNO, ALLOW = 0x5_0000, 0x7FFF_0000
_STEPS = (
    (FETCH, 0, 0, 0),
    (JUMP_IF_EQUAL, 0, 1, IO_URING_SETUP),
    (RETURN, 0, 0, ERRNO | errno.ENOSYS),
    (RETURN, 0, 0, ALLOW),
)
_FILTER = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in _STEPS))
_PROGRAM = struct.pack("HP", len(_STEPS), ctypes.addressof(_FILTER))
_prctl = ctypes.CDLL(None).prctl


def forbid_io_uring() -> None:
    """Between fork and exec. QEMU would otherwise depend on a ring, which no filter sees into."""
    _prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), _PROGRAM)


class Confinement:
    def __init__(self, resources: ExitStack) -> None:
        self._socket, self.far_end = map(resources.enter_context, socket.socketpair())

    def added_to(self, options: Sequence[str]) -> tuple[str, ...]:
        """They must load the plugin."""
        at = options.index("-plugin") + 1
        return (*options[:at], f"{options[at]},confine={self.far_end.fileno()}", *options[at + 1 :])

    def impose(self) -> bool:
        """False if QEMU has gone."""
        answer = b""
        with suppress(ConnectionError):
            self._socket.sendall(b"!")
            answer = self._socket.recv(1)
        if any(answer):
            raise EmutraceError(
                f"cannot confine QEMU ({os.strerror(answer[0])}), and the guest may be a "
                "stranger's: replay it on a host that has seccomp filters"
            )
        return bool(answer)
