"""For a run that QEMU cannot log: gdb talks to QEMU's own stub, and can only go forwards."""

import select
import socket
from contextlib import ExitStack, suppress

from emutrace.base.text import Remark
from emutrace.replay.gdb.protocol import PACKET, Connection
from emutrace.replay.gdb.server import REFUSED
from emutrace.replay.machine.logged import UntracedMachine
from emutrace.vm import snapshots
from emutrace.vm.guest import Guest

CHANGES = (b"M", b"X", b"G", b"P", b"qRcmd")  # QEMU's monitor can even run programs on the host.
DRAIN_SECONDS = 0.05


class ForwardsOnly:
    """The guest waits before it gets its program."""

    def __init__(self, guest: Guest, is_boot: bool, resources: ExitStack, remark: Remark) -> None:
        snapshot = None
        if is_boot:
            options = snapshots.boot_options(guest, resources)
        else:
            snapshot = snapshots.open_snapshot(guest, resources, None, remark)
            options = snapshots.board_options(guest)
        feed = guest.feed(resources, image=is_boot, payload=True)
        self._machine = machine = UntracedMachine(guest, options, feed, resources, snapshot)
        machine.finish_restoring()
        if not is_boot:
            machine.restart_timers()
        self._qemu = machine.stub.link

    def serve(self, gdb: socket.socket) -> bool:
        received = b""
        with suppress(OSError):
            while True:
                self._machine.drain()
                for source in select.select([gdb, self._qemu], [], [], DRAIN_SECONDS)[0]:
                    if not (data := source.recv(1 << 16)):
                        return source is gdb
                    if source is gdb:
                        received = self._pass_on(received + data, gdb)
                    else:
                        gdb.sendall(data)
        return False

    def _pass_on(self, received: bytes, gdb: socket.socket) -> bytes:
        """Give back the start of a packet that is not yet whole."""
        while found := PACKET.search(received):
            is_refused = found[1].startswith(CHANGES)
            self._qemu.sendall(received[: found.start() if is_refused else found.end()])
            if is_refused:
                gdb.sendall(b"+")
                Connection(gdb).send(b"" if found[1].startswith(b"q") else REFUSED)
            received = received[found.end() :]
        between, start, rest = received.partition(b"$")
        self._qemu.sendall(between)
        return start + rest
