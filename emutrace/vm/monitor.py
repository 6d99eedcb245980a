"""QMP. It has a thread of its own, since QEMU may not answer until we have drained its rings."""

import asyncio
import logging
import socket
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import Any

from qemu.qmp import ExecuteError, QMPClient

__all__ = ["ExecuteError", "Monitor"]

logging.getLogger("qemu.qmp").addHandler(logging.NullHandler())  # A lost QEMU is ours to report.


class Monitor:
    def __init__(self, connection: socket.socket) -> None:
        self.events: dict[str, dict[str, Any]] = {}  # The latest data of each kind.
        self.is_paused = True  # Until QEMU says otherwise.
        self._connection = connection
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda loop, context: None)  # As for the log.
        self._thread = Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._client = self._submit(self._connect())

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *exception: object) -> None:
        self._submit(self._disconnect()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._connection.close()

    def ask(self, command: str, **arguments: object) -> Future[Any]:
        """QEMU takes commands in the order in which they were asked."""
        return self._submit(self._execute(command, arguments))

    def pass_descriptor(self, descriptor: int) -> Future[None]:
        """For the next command, which must be `getfd`."""

        async def send() -> None:
            (await asyncio.wrap_future(self._client)).send_fd_scm(descriptor)

        return self._submit(send())

    def _submit(self, work: Coroutine[Any, Any, Any]) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _connect(self) -> QMPClient:
        self._qmp = QMPClient()
        self._listening = asyncio.create_task(self._listen())
        await self._qmp.connect(self._connection)
        # No event tells of the state that a machine was in before we came.
        status: Any = await self._qmp.execute("query-status")
        if "STOP" not in self.events:
            self.is_paused = not status["running"]
        return self._qmp

    async def _listen(self) -> None:
        async for event in self._qmp.events:
            data = event.get("data")
            self.is_paused = {"STOP": True, "RESUME": False}.get(
                str(event["event"]), self.is_paused
            )
            self.events[str(event["event"])] = data if isinstance(data, dict) else {}

    async def _execute(self, command: str, arguments: dict[str, object]) -> object:
        client: QMPClient = await asyncio.wrap_future(self._client)
        return await client.execute(command, arguments)

    async def _disconnect(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        # The library fails in many ways, assertions too, when QEMU exits in mid-greeting.
        with suppress(Exception):
            await asyncio.wrap_future(self._client)
        with suppress(Exception):
            await self._qmp.disconnect()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)


def socket_options(name: str, descriptor: int) -> tuple[str, ...]:
    """Hand QEMU one end of a socket pair, which needs no place in the file system."""
    return ("-chardev", f"socket,id={name},fd={descriptor}")


def monitor_options(descriptor: int) -> tuple[str, ...]:
    return (*socket_options("emutrace", descriptor), "-qmp", "chardev:emutrace")
