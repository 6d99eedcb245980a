"""Hands descriptors to a guest that has changed its root, user or namespaces, for its next exec.

The other end is plugins/user/exec/surroundings.c.
"""

import ctypes
import os
import socket
from array import array
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from emutrace.base.errors import EmutraceError
from emutrace.provision.container.portable_qemu import PortableQemu, copy_qemu
from emutrace.provision.qemu.search import Qemu
from emutrace.user.mailbox import ExecRequest

SYS_PIDFD_GETFD = 438  # On every architecture.
MARK = "\0"  # Stands for the name by which a guest reaches the copy.


class DescriptorHandover:
    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._copies: dict[Qemu, tuple[Path, PortableQemu]] = {}

    def open(self, request: ExecRequest, pid: int, qemu: Qemu) -> Qemu | None:
        """Give the way to start a copy of `qemu`, if the guest asked for one."""
        if not request.tools:
            _send_descriptors(request, pid, None)
            return None
        if qemu not in self._copies:
            try:
                folder = Path(self._resources.enter_context(TemporaryDirectory()), "qemu")
                self._copies[qemu] = (folder, copy_qemu(qemu, folder, MARK))
            except OSError as error:
                raise EmutraceError(
                    f"cannot copy QEMU for it ({error.strerror}): make room in TMPDIR"
                ) from None
        folder, copy = self._copies[qemu]
        _send_descriptors(request, pid, folder)
        command = tuple(word.replace(MARK, request.tools) for word in copy.command)
        return replace(copy, command=command, plugin=copy.plugin.replace(MARK, request.tools))


def _send_descriptors(request: ExecRequest, pid: int, tools: Path | None) -> None:
    """If they don't arrive, the guest tries without, and we hear of it if that fails."""
    with ExitStack() as held, suppress(OSError):

        def hold(descriptor: int) -> int:
            held.callback(os.close, descriptor)
            return descriptor

        files = [hold(os.open("/proc/self/ns/ipc", os.O_RDONLY))]
        if tools:
            files.append(hold(os.open(tools, os.O_PATH)))
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", files))]
        if _shares_our_network(pid):
            sender = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        else:  # An abstract name holds only in its own namespace, so the socket sends to itself.
            theirs = (hold(os.pidfd_open(pid)), request.socket, 0)
            copy = ctypes.CDLL(None).syscall(*map(ctypes.c_long, (SYS_PIDFD_GETFD, *theirs)))
            if copy < 0:
                return
            sender = socket.socket(fileno=copy)
        with sender:
            password = request.password.to_bytes(8, "little")
            sender.sendmsg([password], rights, socket.MSG_DONTWAIT, f"\0{request.socket_name}")


def _shares_our_network(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/ns/net").samefile("/proc/self/ns/net")
    except OSError:
        return True
