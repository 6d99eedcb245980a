"""The two things that only QEMU's gdb stub can do to a paused machine."""

import re
import socket
from contextlib import ExitStack

from emutrace.base.errors import EmutraceError
from emutrace.vm.monitor import socket_options

PATIENCE_SECONDS = 60
# Any packet but one that tells of a stop or an exit, which QEMU may send unasked.
ANSWER = re.compile(rb"\$((?![STW])[^#]*)#..")


class GdbStub:
    """Each method raises OSError if QEMU has gone."""

    def __init__(self, resources: ExitStack) -> None:
        self._socket, self.far_end = map(resources.enter_context, socket.socketpair())
        self._socket.settimeout(PATIENCE_SECONDS)
        self.options = (*socket_options("stub", self.far_end.fileno()), "-gdb", "chardev:stub")

    def set_breakpoint(self, address: int) -> None:
        """The one way to stop a machine at an exact instruction."""
        self._ask(b"Z0,%x,4" % address)

    def rewrite(self, address: int, size: int) -> None:
        """Write to a device's register what it holds."""
        self._ask(b"Qqemu.PhyMemMode:1")
        place = b"%x,%x" % (address, size)
        self._ask(b"M%s:%s" % (place, self._ask(b"m" + place)))
        self._ask(b"Qqemu.PhyMemMode:0")  # It would last for a gdb that comes later.

    def hang_up(self) -> None:
        """QEMU 7.2 tells of every stop, and would wait for ever once the socket is full."""
        self._socket.close()

    def _ask(self, packet: bytes) -> bytes:
        self._socket.sendall(b"$%s#%02x" % (packet, sum(packet) % 256))
        received = b""
        while not (answer := ANSWER.search(received)):
            more = self._socket.recv(256)
            if not more:
                raise ConnectionResetError
            received += more
        self._socket.sendall(b"+")
        if answer[1][:1] in (b"", b"E"):  # An unknown request, or one that failed.
            raise EmutraceError(f"QEMU's gdb stub refused {packet.decode()}: try another --qemu")
        return answer[1]
