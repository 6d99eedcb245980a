"""The port that a debugger connects to. It sees all of the guest's data, so only our own user's
connections are taken."""

import os
import select
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark

LOOPBACK = "127.0.0.1"
ESTABLISHED = "01"
GREETING_SECONDS = 10
GDB_STARTS = (b"+", b"$", b"\x03")


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise EmutraceError(
            f"cannot listen on port {port} ({error.strerror}): give --gdb another"
        ) from None


def accept_own(listener: socket.socket, remark: Remark) -> socket.socket:
    while True:
        client, peer = listener.accept()
        with suppress(OSError):
            if _user_at(peer, client.getsockname()) != os.geteuid():
                remark("refused a connection to gdb's port, since it was not yours")
            # The user's browser is the user too, and any page can make it send a request here.
            elif select.select([client], [], [], GREETING_SECONDS)[0] and (
                client.recv(1, socket.MSG_PEEK) in GDB_STARTS
            ):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return client
        client.close()


def _user_at(peer: tuple[str, int], ours: tuple[str, int]) -> int | None:
    """Linux lists the owner of each socket. One that was closed since seems to be root's."""
    for table, prefix in (("tcp", ""), ("tcp6", "::ffff:")):
        wanted = [*(_spelled(prefix + host, port) for host, port in (peer, ours)), ESTABLISHED]
        with suppress(FileNotFoundError):
            for row in map(str.split, Path("/proc/self/net", table).read_text().splitlines()):
                if row[1:4] == wanted and row[9] != "0":
                    return int(row[7])
    return None


def _spelled(host: str, port: int) -> str:
    raw = ip_address(host).packed
    words = (int.from_bytes(raw[at : at + 4], sys.byteorder) for at in range(0, len(raw), 4))
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
