"""The framing of gdb's remote protocol."""

import re
import socket
from contextlib import suppress

PACKET = re.compile(rb"\$([^#]*)#..", re.DOTALL)
LARGEST_PACKET = 1 << 14
INTERRUPT = b"\x03"


class Connection:
    """The link is reliable, so checksums are written and not checked."""

    def __init__(self, link: socket.socket) -> None:
        self._link, self._received = link, b""
        self.acknowledges = True
        self.owes_stop = False  # For a Ctrl-C, which may come between two motions.

    def send(self, packet: bytes) -> None:
        self._link.sendall(framed(packet))

    def receive(self) -> bytes:
        """Raise OSError once the other end has gone."""
        while not (found := PACKET.search(self._received)):
            if len(self._received) > 4 * LARGEST_PACKET or not (more := self._link.recv(1 << 16)):
                raise ConnectionResetError
            self._received += more
        self.owes_stop |= INTERRUPT in self._received[: found.start()]
        self._received = self._received[found.end() :]
        if self.acknowledges:
            self._link.sendall(b"+")
        return found[1]

    def is_interrupted(self) -> bool:
        """While the guest moves, gdb sends nothing else."""
        with suppress(BlockingIOError):
            more = self._link.recv(1 << 16, socket.MSG_DONTWAIT)
            self._received += more
            self.owes_stop |= not more
        self.owes_stop |= INTERRUPT in self._received
        self._received = self._received.replace(INTERRUPT, b"")
        return self.owes_stop


def framed(packet: bytes) -> bytes:
    return b"$%s#%02x" % (packet, sum(packet) % 256)


def escaped(data: bytes) -> bytes:
    return re.sub(rb"[#$}*]", lambda found: bytes((0x7D, found[0][0] ^ 0x20)), data)


def unescaped(data: bytes) -> bytes:
    return re.sub(rb"(?s)}(.)", lambda found: bytes((found[1][0] ^ 0x20,)), data)
