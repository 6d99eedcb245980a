"""What only QEMU's gdb stub can do to a paused machine."""

import re
import socket
from contextlib import ExitStack

from emutrace.base.errors import EmutraceError
from emutrace.vm.monitor import socket_options

PATIENCE_SECONDS = 60
# Any packet but one that tells of a stop or an exit, which QEMU may send unasked.
ANSWER = re.compile(rb"\$((?![STW])[^#]*)#..")
STOP = re.compile(rb"\$([STW][^#]*)#..")


class GdbStub:
    """Each method raises OSError if QEMU has gone."""

    def __init__(self, resources: ExitStack) -> None:
        self.link, self.far_end = map(resources.enter_context, socket.socketpair())
        self.link.settimeout(PATIENCE_SECONDS)
        self.options = (*socket_options("stub", self.far_end.fileno()), "-gdb", "chardev:stub")

    def set_breakpoint(self, address: int) -> None:
        """The one way to stop a machine at an exact instruction."""
        self._demand(b"Z0,%x,4" % address)

    def rewrite(self, address: int, size: int) -> None:
        """Write to a device's register what it holds."""
        self._demand(b"Qqemu.PhyMemMode:1")
        place = b"%x,%x" % (address, size)
        self._demand(b"M%s:%s" % (place, self._demand(b"m" + place)))
        self._demand(b"Qqemu.PhyMemMode:0")  # It would last for a gdb that comes later.

    def hang_up(self) -> None:
        """QEMU 7.2 tells of every stop, and would wait for ever once the socket is full."""
        self.link.close()

    def step(self) -> bytes:
        return self.ask(b"s", STOP)

    def ask(self, packet: bytes, expected: re.Pattern[bytes] = ANSWER) -> bytes:
        self.link.sendall(b"$%s#%02x" % (packet, sum(packet) % 256))
        received = b""
        while not (answer := expected.search(received)):
            more = self.link.recv(1 << 14)
            if not more:
                raise ConnectionResetError
            received += more
        self.link.sendall(b"+")
        return answer[1]

    def _demand(self, packet: bytes) -> bytes:
        answer = self.ask(packet)
        if answer[:1] in (b"", b"E"):  # An unknown request, or one that failed.
            raise EmutraceError(f"QEMU's gdb stub refused {packet.decode()}: try another --qemu")
        return answer
