"""The controller's end of the shared memory."""

import ctypes
import os
from array import array
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_bool, c_long, c_size_t, c_uint32, c_void_p
from types import TracebackType

import numpy as np
from numpy.typing import NDArray

from emutrace.arch import Arch, by_name
from emutrace.base import native
from emutrace.base.errors import EmutraceError
from emutrace.capture.guest_table import (
    AccessRules,
    describe_guest,
    describe_machine,
    describe_memory,
    describe_narrow,
)
from emutrace.capture.secrecy import Secrecy
from emutrace.format import wire
from emutrace.provision.qemu.search import Qemu

SMALLEST_BATCH, LARGEST_BATCH = 1 << 14, 1 << 18  # In words.
BATCH_AHEAD = 1 << 19  # Enough to pay for waking a thread.


class Status(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int64)
        for name in ("arena_id", "processes", "untraced_threads", "untraced_execs", "damages")
    ]


_open = native.function("drain_open", c_void_p)
_close = native.function("drain_close", None, c_void_p)
_detach = native.function("drain_detach", None, c_void_p)
_status = native.function("drain_status", None, c_void_p, POINTER(Status))
_report_damage = native.function("drain_report_damage", None, c_void_p)
_guest = native.function("drain_guest", POINTER(wire.Guest), c_void_p, c_uint32)
_system = native.function("drain_system", POINTER(wire.System), c_void_p)
_read_guest = native.function("drain_read_guest", c_bool, c_void_p)
_answer = native.function("drain_answer", None, c_void_p)
_reply = native.function("drain_reply", None, c_void_p, c_uint32, c_uint32)
_forget_file = native.function("drain_forget_file", None, c_void_p, ctypes.c_uint64)
_set_ids = native.function("drain_set_ids", None, c_void_p, c_uint32, c_void_p, c_size_t)
_mute = native.function("drain_mute", None, c_void_p, ctypes.c_char_p, c_size_t)
_has_process_image = native.function("drain_has_process_image", c_bool, c_void_p, c_uint32)
_sleep = native.function("drain_sleep", None, c_void_p, c_long)
_begin = native.function("drain_begin", c_void_p, c_void_p, POINTER(c_size_t))
_events = native.function("drain_events", c_size_t, c_void_p, c_void_p, c_size_t)


class Drain:
    """Each round is `notes`, then `set_ids` for the blocks that they added, then `events`."""

    def __init__(self) -> None:
        self._drain = _open()
        if not self._drain:
            raise EmutraceError(
                f"cannot reserve 1.2 GB of System V memory ({os.strerror(ctypes.get_errno())}): "
                "raise `ulimit -v`, or the sysctls kernel.shmmax, kernel.shmall and kernel.shmmni"
            )
        self.access_rules, self.secrecy = AccessRules(), Secrecy()
        self._guests: list[Arch] = []
        self._tables: list[tuple[wire.Guest, bytes]] = []  # And what we wrote there.
        self._ids: dict[int, array[int]] = {}
        self._batch = np.empty(LARGEST_BATCH, np.uint32)
        self._pair, self._reader = np.empty((2, BATCH_AHEAD), np.uint32), ThreadPoolExecutor(1)
        self.system: wire.System = _system(self._drain).contents  # For a whole machine.

    def __enter__(self) -> "Drain":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._reader.shutdown()
        _close(self._drain)

    @property
    def handle(self) -> int:
        """What the library's functions take for this drain."""
        return int(self._drain)

    def status(self) -> Status:
        status = Status()
        _status(self._drain, status)
        return status

    def report_damage(self) -> None:
        _report_damage(self._drain)

    def breakdown(self) -> str | None:
        """Say why the rings can no longer be trusted, if so."""
        status = self.status()
        if status.damages or any(bytes(table) != written for table, written in self._tables):
            return "the guest overwrote the tracer's memory"
        return "more than 8,192 threads ran at once" if status.untraced_threads else None

    def plugin_arguments(self, arch: Arch) -> dict[str, str]:
        """Give what a plugin needs to find this drain and its description of the guest."""
        if arch not in self._guests:
            table = _guest(self._drain, len(self._guests)).contents
            describe_guest(arch, table)
            describe_memory(arch, self.access_rules, table.memory)
            self.secrecy.describe(table.secrets)
            self._guests.append(arch)
            self._tables.append((table, bytes(table)))
        return {"arena": str(self.status().arena_id), "guest": str(self._guests.index(arch))}

    def plugin_options(self, qemu: Qemu, arch: Arch, **more: str) -> tuple[str, ...]:
        """Give a system emulator's options that load the plugin for this drain."""
        assert arch.machine
        arguments, table = self.plugin_arguments(arch), self.system.machine
        describe_machine(arch.machine, arch.syscall_abi, table)
        if narrow := arch.machine.narrow:
            index = int(self.plugin_arguments(by_name(narrow.arch))["guest"])
            describe_narrow(arch, narrow, index, table.narrow)
        return ("-plugin", qemu.plugin_option(**arguments, **more))

    def notes(self) -> bytes:
        words = c_size_t()
        return ctypes.string_at(_begin(self._drain, words), 4 * words.value)

    def set_ids(self, process_image: int, ids: "array[int]") -> None:
        """Say what each of a process image's block ids is called in the recording."""
        self._ids[process_image] = ids
        _set_ids(self._drain, process_image, *ids.buffer_info())

    def mute(self, flags: bytes) -> None:
        """Say for each of the recording's next blocks whether to leave its accesses out."""
        _mute(self._drain, flags, len(flags))

    def forget(self, process_image: int) -> None:
        _set_ids(self._drain, process_image, None, 0)
        self._ids.pop(process_image, None)

    def has_threads(self, process_image: int) -> bool:
        return bool(_has_process_image(self._drain, process_image))

    def events(self, batch_words: int, has_accesses: bool) -> Iterator[NDArray[np.uint32]]:
        """Give the round's events in batches of whole records. Each overwrites the last."""
        if has_accesses and batch_words > LARGEST_BATCH:
            yield from self._events_ahead(min(batch_words, BATCH_AHEAD))
            return
        capacity = min(max(batch_words, SMALLEST_BATCH), LARGEST_BATCH)
        while count := _events(self._drain, self._batch.ctypes.data, capacity):
            yield self._batch[:count]

    def _events_ahead(self, capacity: int) -> Iterator[NDArray[np.uint32]]:
        """For the flood that accesses make: another thread takes the next batch."""
        batch, spare = self._pair
        count = _events(self._drain, batch.ctypes.data, capacity)
        while count:
            ahead = self._reader.submit(_events, self._drain, spare.ctypes.data, capacity)
            try:
                yield batch[:count]
            finally:
                count = ahead.result()
            batch, spare = spare, batch

    def read_guest(self, address: int, size: int) -> bytes | None:
        """Read a machine's virtual memory, between a vCPU's question and our `answer`."""
        question, found = self.system.question, bytearray()
        while len(found) < size:
            wanted = question.size = min(size - len(found), wire.ANSWER_BYTES)
            question.address = address + len(found)
            if not _read_guest(self._drain) or question.size != wanted:
                return None
            found += memoryview(question.bytes)[:wanted]
        return bytes(found)

    def answer(self) -> None:
        _answer(self._drain)

    def reply(self, slot: int, reply: wire.Reply) -> None:
        """Let a thread go on that waits on a note."""
        _reply(self._drain, slot, reply)

    def forget_file(self, key: int) -> None:
        """Have the next guest that maps this file hand it over again."""
        _forget_file(self._drain, key)

    def sleep(self, milliseconds: int) -> None:
        """Wait, unless a guest needs us sooner."""
        _sleep(self._drain, milliseconds)

    def detach(self) -> None:
        """Let the guests run on untraced."""
        _detach(self._drain)
