"""Who gets through to gdb's port."""

import os
import socket
from contextlib import ExitStack, suppress

import pytest

from emutrace.replay.gdb.port import accept_own, listen

PACKET = b"+$qSupported#37"


@pytest.fixture
def admitted():
    """Send each request on a connection of its own. Give what the one that is taken says."""

    def first_of(*requests):
        with ExitStack() as resources:
            listener, clients = resources.enter_context(listen(0)), []
            for request in requests:
                clients.append(socket.create_connection(listener.getsockname()))
                resources.enter_context(clients[-1]).sendall(request)
            taken = resources.enter_context(accept_own(listener, lambda text: None))
            for refused in clients[:-1]:
                with suppress(ConnectionError):
                    assert refused.recv(1) == b""
            return taken.recv(100)

    return first_of


def test_the_user_does(admitted):
    assert admitted(PACKET) == PACKET


def test_another_user_does_not(admitted, monkeypatch):
    users = [os.geteuid(), os.geteuid() + 1]
    monkeypatch.setattr(os, "geteuid", users.pop)
    assert admitted(b"+", PACKET) == PACKET


def test_a_browser_does_not(admitted):
    assert admitted(b"GET / HTTP/1.1\r\n\r\n", PACKET) == PACKET
