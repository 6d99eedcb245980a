"""The port that gdb connects to. Through QEMU's monitor a debugger can run commands on the host,
so QEMU listens on a private socket, and only our own user's connections are passed on to it."""

import os
import select
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from threading import Thread

from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark

LOOPBACK = "127.0.0.1"
ESTABLISHED = "01"
GDB_STARTS = (b"+", b"$", b"\x03")


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise EmutraceError(
            f"cannot listen on port {port} ({error.strerror}): give --gdb another"
        ) from None


@contextmanager
def passing_on(listener: socket.socket, stub: str, remark: Remark) -> Iterator[None]:
    """`stub` is the path of QEMU's socket."""

    def admit() -> None:
        with suppress(OSError):  # The listener was shut down.
            while True:
                client, peer = listener.accept()
                if _user_at(peer, client.getsockname()) == os.geteuid():
                    Thread(target=_pass_on, args=(client, stub), daemon=True).start()
                else:
                    client.close()
                    remark("refused a connection to gdb's port, since it was not yours")

    Thread(target=admit, daemon=True).start()
    try:
        yield
    finally:
        listener.shutdown(socket.SHUT_RDWR)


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


def _pass_on(client: socket.socket, stub: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as qemu, suppress(OSError):
        # The user's browser is the user too, and any page can make it send a request here.
        if client.recv(1, socket.MSG_PEEK) not in GDB_STARTS:
            return
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        qemu.connect(stub)
        other = {client: qemu, qemu: client}
        while True:
            for source in select.select(list(other), [], [])[0]:
                if not (data := source.recv(1 << 16)):
                    return
                other[source].sendall(data)
