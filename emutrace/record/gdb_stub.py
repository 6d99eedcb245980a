"""A breakpoint through QEMU's gdb stub: the one way to stop a machine at an exact instruction."""

import socket

from emutrace.record.monitor import socket_options


def stub_options(descriptor: int) -> tuple[str, ...]:
    return (*socket_options("stub", descriptor), "-gdb", "chardev:stub")


def set_breakpoint(stub: socket.socket, address: int) -> bool:
    """False if QEMU has gone. The machine must be paused."""
    packet = b"Z0,%x,4" % address
    answer = b""
    try:
        stub.sendall(b"$%s#%02x" % (packet, sum(packet) % 256))
        while b"$OK#" not in answer and (more := stub.recv(64)):
            answer += more
        stub.sendall(b"+")
    except OSError:
        return False
    return b"$OK#" in answer
