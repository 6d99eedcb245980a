"""The controller's end of the shared memory."""

import ctypes
import os
from array import array
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from emutrace.arch import Arch, by_name
from emutrace.base import c
from emutrace.base.errors import EmutraceError
from emutrace.capture.guest_table import (
    AccessRules,
    describe_guest,
    describe_inputs,
    describe_machine,
    describe_memory,
    describe_narrow,
)
from emutrace.capture.secrecy import Secrecy
from emutrace.provision.qemu.search import Qemu

SMALLEST_BATCH, LARGEST_BATCH = 1 << 14, 1 << 18  # In words.
BATCH_AHEAD = 1 << 19  # Enough to pay for waking a thread.


class Drain:
    """Each round is `notes`, then `set_ids` for the blocks that they added, then `events`."""

    def __init__(self) -> None:
        self.handle = c.drain_open()  # What the library's functions take for this drain.
        if not self.handle:
            raise EmutraceError(
                f"cannot reserve 1.2 GB of System V memory ({os.strerror(ctypes.get_errno())}): "
                "raise `ulimit -v`, or the sysctls kernel.shmmax, kernel.shmall and kernel.shmmni"
            )
        self.access_rules, self.secrecy = AccessRules(), Secrecy()
        self.keeps_inputs = False
        self.outputs: Sequence[int] = (1, 2)  # Our descriptors for the stdout and stderr of guests.
        self._guests: list[Arch] = []
        self._tables: list[tuple[c.Guest, bytes]] = []  # And what we wrote there.
        self._ids: dict[int, array[int]] = {}
        self._batch = np.empty(LARGEST_BATCH, np.uint32)
        self._pair, self._reader = np.empty((2, BATCH_AHEAD), np.uint32), ThreadPoolExecutor(1)
        self.system = c.System.from_address(c.drain_system(self.handle))  # For a whole machine.

    @cached_property
    def schedule(self) -> "c.Schedule":
        return c.Schedule.from_address(c.drain_schedule(self.handle))

    def __enter__(self) -> "Drain":
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.shutdown()
        c.drain_close(self.handle)

    def status(self) -> c.DrainStatus:
        status = c.DrainStatus()
        c.drain_status(self.handle, status)
        return status

    def report_damage(self) -> None:
        c.drain_report_damage(self.handle)

    def breakdown(self) -> str | None:
        """Say why the rings can no longer be trusted, if so."""
        status = self.status()
        if status.damages or any(bytes(table) != written for table, written in self._tables):
            return "the guest overwrote the tracer's memory"
        is_crowded = status.untraced_threads
        return f"more than {c.ARENA_SLOTS:,} threads ran at once" if is_crowded else None

    def plugin_arguments(self, arch: Arch) -> dict[str, str]:
        """Give what a plugin needs to find this drain and its description of the guest."""
        if arch not in self._guests:
            table = c.Guest.from_address(c.drain_guest(self.handle, len(self._guests)))
            describe_guest(arch, table)
            describe_memory(arch, self.access_rules, table.memory)
            self.secrecy.describe(table.secrets)
            if self.keeps_inputs:
                describe_inputs(arch, table.inputs, self.outputs)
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
        words = ctypes.c_size_t()
        return ctypes.string_at(c.drain_begin(self.handle, words), 4 * words.value)

    def set_ids(self, process_image: int, ids: "array[int]") -> None:
        """Say what each of a process image's block ids is called in the recording."""
        self._ids[process_image] = ids
        c.drain_set_ids(self.handle, process_image, *ids.buffer_info())

    def mute(self, flags: bytes) -> None:
        """Say for each of the recording's next blocks whether to leave its accesses out."""
        c.drain_mute(self.handle, flags, len(flags))

    def forget(self, process_image: int) -> None:
        c.drain_set_ids(self.handle, process_image, None, 0)
        self._ids.pop(process_image, None)

    def has_threads(self, process_image: int) -> bool:
        return c.drain_has_process_image(self.handle, process_image)

    def events(self, batch_words: int, has_accesses: bool) -> Iterator[NDArray[np.uint32]]:
        """Give the round's events in batches of whole records. Each overwrites the last."""
        if has_accesses and batch_words > LARGEST_BATCH:
            yield from self._events_ahead(min(batch_words, BATCH_AHEAD))
            return
        capacity = min(max(batch_words, SMALLEST_BATCH), LARGEST_BATCH)
        while count := c.drain_events(self.handle, self._batch, capacity):
            yield self._batch[:count]

    def _events_ahead(self, capacity: int) -> Iterator[NDArray[np.uint32]]:
        """For the flood that accesses make: another thread takes the next batch."""
        batch, spare = self._pair
        count = c.drain_events(self.handle, batch, capacity)
        while count:
            ahead = self._reader.submit(c.drain_events, self.handle, spare, capacity)
            try:
                yield batch[:count]
            finally:
                count = ahead.result()
            batch, spare = spare, batch

    def read_guest(self, address: int, size: int) -> bytes | None:
        """Read a machine's virtual memory, between a vCPU's question and our `answer`."""
        question, found = self.system.question, bytearray()
        while len(found) < size:
            wanted = question.size = min(size - len(found), c.ANSWER_BYTES)
            question.address = address + len(found)
            if not c.drain_read_guest(self.handle) or question.size != wanted:
                return None
            found += memoryview(question.bytes)[:wanted]
        return bytes(found)

    def answer(self) -> None:
        c.drain_answer(self.handle)

    def reply(self, slot: int, reply: c.Reply) -> None:
        """Let a thread go on that waits on a note."""
        c.drain_reply(self.handle, slot, reply)

    def forget_file(self, key: int) -> None:
        """Have the next guest that maps this file hand it over again."""
        c.drain_forget_file(self.handle, key)

    def sleep(self, milliseconds: int) -> None:
        """Wait, unless a guest needs us sooner."""
        c.drain_sleep(self.handle, milliseconds)

    def detach(self) -> None:
        """Let the guests run on untraced."""
        c.drain_detach(self.handle)
