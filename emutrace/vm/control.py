"""`emutrace ctl`: both ends of the socket by which a running trace is steered.

Its name is abstract, so nothing is left behind, and follows from the recording's path.
"""

import hashlib
import json
import os
import socket
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from emutrace.base.errors import EmutraceError

CREDENTIALS = struct.Struct("iII")
LARGEST_MESSAGE = 1 << 16
PATIENCE_SECONDS = 10.0

Answer = dict[str, Any]


def _address(recording: Path) -> bytes:
    digest = hashlib.blake2b(os.fsencode(os.path.realpath(recording)), digest_size=16)
    return f"\0emutrace-{os.getuid()}-{digest.hexdigest()}".encode()


def _is_ours(connection: socket.socket) -> bool:
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    return bool(CREDENTIALS.unpack(raw)[1] == os.getuid())


class Listener:
    def __init__(self, recording: Path, resources: ExitStack) -> None:
        self._socket = resources.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self._socket.setblocking(False)
        try:
            self._socket.bind(_address(recording))
        except OSError:
            raise EmutraceError(
                f"another emutrace is writing {recording}: choose another name with --output"
            ) from None
        self._socket.listen()

    def serve(self, answer: Callable[[str], Answer]) -> None:
        """Deal with one request, if any is waiting."""
        with suppress(OSError), self._socket.accept()[0] as connection:
            connection.settimeout(1)
            if _is_ours(connection):
                try:
                    reply = answer(os.fsdecode(connection.recv(LARGEST_MESSAGE)))
                except EmutraceError as error:
                    reply = {"error": str(error)}
                connection.send(json.dumps(reply).encode())


def send(recording: Path, verb: str) -> Answer:
    """For "start" and "stop", wait until it has taken effect or the guest is found paused."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    answer = _exchange(recording, verb)
    while verb in ("start", "stop") and answer["tracing"] != (verb == "start"):
        if not answer["guest_running"] or time.monotonic() > deadline:
            break
        time.sleep(0.02)
        answer = _exchange(recording, "status")
    return answer


def _exchange(recording: Path, verb: str) -> Answer:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        reply = b""
        with suppress(ConnectionError):
            connection.connect(_address(recording))
            if _is_ours(connection):
                connection.send(verb.encode())
                reply = connection.recv(LARGEST_MESSAGE)
    if not reply:
        raise EmutraceError(
            f"no `emutrace vm` or `emutrace qemu` of yours is writing {recording}: "
            "give ctl the same -o, from the same folder"
        )
    answer: Answer = json.loads(reply)
    if "error" in answer:
        raise EmutraceError(answer["error"])
    return answer
