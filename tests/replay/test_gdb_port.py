"""Who gets through to QEMU's gdb stub. A socket of the test's stands in for it."""

import os
import socket
from contextlib import suppress

import pytest

from emutrace.replay.gdb_port import listen, passing_on

PACKET = b"+$qSupported#37"


@pytest.fixture
def port():

    with socket.socket(socket.AF_UNIX) as stub, listen(0) as listener:
        stub.bind("stub")
        stub.listen()
        with passing_on(listener, "stub", lambda text: None):
            yield listener.getsockname()[1], stub


def is_refused(number, stub, request):
    with socket.create_connection(("127.0.0.1", number)) as client, suppress(ConnectionError):
        client.sendall(request)
        assert client.recv(1) == b""
    stub.setblocking(False)
    with pytest.raises(BlockingIOError):
        stub.accept()
    return True


def test_the_user_connects_again_and_again(port):
    number, stub = port
    for _ in range(2):
        with socket.create_connection(("127.0.0.1", number)) as client:
            client.sendall(PACKET)
            with stub.accept()[0] as qemu:
                assert qemu.recv(100) == PACKET
                qemu.sendall(b"+")
                assert client.recv(100) == b"+"


def test_another_user_does_not(port, monkeypatch):
    number, stub = port
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    assert is_refused(number, stub, PACKET)


def test_a_browser_does_not(port):
    number, stub = port
    assert is_refused(number, stub, b"GET / HTTP/1.1\r\n\r\n")
