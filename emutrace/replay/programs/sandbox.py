"""The confined QEMUs of a replay, and the sockets to them. What they answer is not trusted."""

import ctypes
import fcntl
import os
import selectors
import socket
import termios
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np

from emutrace.arch import Arch
from emutrace.base import c, native
from emutrace.base.c import Failure, OpKind
from emutrace.base.errors import EmutraceError
from emutrace.base.text import from_guest
from emutrace.provision.qemu.search import Qemu
from emutrace.replay.programs.groups import Group
from emutrace.replay.programs.pools import MARKS_AT, Pools
from emutrace.replay.programs.stub import stub_for, table_for

OP_SIZE = ctypes.sizeof(c.Op)
SOCKET_BYTES, RECEIVED_AT_ONCE = 1 << 22, 1 << 20
MOST_STARTS = 20
MOST_PROCESSES = 2 * c.ARENA_SLOTS  # A run has half as many. The rest are for checkpoints.
LARGEST_BACKLOG = 1 << 23  # Of one process's answers. Past it, the process waits.
PATIENCE_SECONDS = 300


class Answer(NamedTuple):
    op: c.Op
    data: bytes


class Failed(Exception):
    """A process has not done what its script says. Without an op, it has died."""

    def __init__(
        self, process: "QemuProcess", op: c.Op | None, last_words: str = "", data: bytes = b""
    ) -> None:
        self.process, self.op, self.last_words = process, op, last_words
        self.star_rows: list[int] = np.frombuffer(data, np.uint32, len(data) // 4).tolist()


class QemuLaunch(NamedTuple):
    qemu: Qemu
    arch: Arch
    cpu: str | None
    addresses: Sequence[tuple[int, int]]  # All that it and its forks will use, in order.


class Watch(NamedTuple):
    """Which accesses a process reports. Its stores are always among them."""

    ranges: tuple[range, ...] = ()  # With none, all memory.
    loads: bool = False
    script: bool = False  # What the kernel wrote, and the contents that mappings were given.
    hides_environment: bool = False  # As --mem does. The execution must begin at the start.
    marks: bool = False  # Every store leaves a mark for Pools.take_marks.


class QemuProcess:
    """One process image, or a copy of one."""

    def __init__(
        self, image: int, channel: socket.socket, launch: QemuLaunch, group: Group
    ) -> None:
        self.image, self.channel, self.launch, self.group = image, channel, launch, group
        self.script = c.Script(time=2**64 - 1)
        self.answers: deque[Answer] = deque()
        self.outputs: deque[Answer] = deque()
        self.is_exiting = self.has_exited = False
        self.unsent: deque[tuple[memoryview, socket.socket | None]] = deque()
        self.received = bytearray()
        self.backlog = 0  # The bytes that came since all its answers were last taken.
        self.watched: Watch | None = None

    def __del__(self) -> None:
        for vector in native.vectors_of(self.script):
            c.engine_free_items(vector.items)

    def add(self, kind: OpKind, data: bytes = b"", **fields: int) -> None:
        c.script_add(self.script, c.Op(kind, len(data), **fields), data)

    def watch(self, wanted: Watch | None) -> None:
        if wanted == self.watched:
            return
        self.watched = wanted
        if wanted is None:
            return self.add(OpKind.WATCH)
        ranges = np.array([(x.start, x.stop - x.start) for x in wanted.ranges], np.uint64)
        flags = c.WATCH_STORES | c.WATCH_LOADS * wanted.loads | c.WATCH_SCRIPT * wanted.script
        flags |= c.WATCH_HIDES_ENVIRONMENT * wanted.hides_environment
        flags |= c.WATCH_MARKS * wanted.marks
        self.add(OpKind.WATCH, ranges.tobytes(), flags=flags, offset=MARKS_AT)


class Sandbox:
    def __init__(self, pools: Pools) -> None:
        self._pools, self._selector = pools, selectors.DefaultSelector()
        self._errors = os.memfd_create("errors")
        self._held_up: set[QemuProcess] = set()
        self.processes: set[QemuProcess] = set()
        self.accesses: dict[int, bytearray] = defaultdict(bytearray)  # By process image.

    def close(self) -> None:
        for each in list(self.processes):
            self.discard(each)
        self._selector.close()
        os.close(self._errors)

    def start(self, image: int, launch: QemuLaunch) -> QemuProcess:
        """Where QEMU lies is random, and may be where the guest did."""
        for _ in range(MOST_STARTS):
            with self._room_for_process():
                process = self._spawn(image, launch)
            try:
                self.answer_of(process)
                return process
            except Failed as error:
                if not error.op or error.op.flags != Failure.ADDRESSES:
                    raise
                self.discard(process)
        raise EmutraceError(
            "cannot reserve the addresses that the program had: lift `ulimit -v`, or replay it on "
            "a host of the kind that recorded it"
        )

    def fork(self, parent: QemuProcess, image: int, is_guests: bool) -> QemuProcess:
        with self._room_for_process():
            ours, theirs = _socket_pair()
        self.send(parent)
        parent.add(OpKind.FORK, flags=is_guests)
        self.send(parent, theirs)
        child = self._add(QemuProcess(image, ours, parent.launch, parent.group))
        c.script_copy(child.script, parent.script)
        child.watched = parent.watched
        return child

    def ask(self, process: QemuProcess, kind: OpKind, data: bytes = b"", **fields: int) -> Answer:
        process.add(kind, data, **fields)
        return self.answer_of(process)

    def answer_of(self, process: QemuProcess) -> Answer:
        self.send(process)
        self.exchange(until=lambda: bool(process.answers))
        return process.answers.popleft()

    def send(self, process: QemuProcess, passenger: socket.socket | None = None) -> None:
        """Queue what its script has so far. `exchange` does the sending."""
        if process.script.words.count:
            process.unsent.append((process.script.words.take().view(np.uint8).data, passenger))
            self._listen(process)

    def send_script(self, process: QemuProcess, words: bytes) -> None:
        """Send what a process answered to OP_SAVE."""
        process.unsent.append((memoryview(words), None))
        self._selector.modify(
            process.channel, selectors.EVENT_READ | selectors.EVENT_WRITE, process
        )
        self.exchange(until=lambda: not process.unsent)

    def exchange(self, until: Callable[[], bool]) -> None:
        idle_seconds, unread = 0, None
        while not until():
            for each in [x for x in self._held_up if not (x.outputs or x.answers)]:
                self._held_up.remove(each)
                self._listen(each)
            for key, events in (ready := self._selector.select(1)):
                if events & selectors.EVENT_READ:
                    self._receive(key.data)
                if events & selectors.EVENT_WRITE and key.data in self.processes:
                    self._transmit(key.data)
            before, unread = unread, None if ready else self._unread()
            idle_seconds = 0 if ready or unread != before else idle_seconds + 1
            if idle_seconds >= PATIENCE_SECONDS:
                raise EmutraceError(
                    f"the replay has made no progress for {PATIENCE_SECONDS} seconds, so its "
                    "recording makes no sense: record it again"
                )

    def discard(self, process: QemuProcess) -> None:
        self.processes.remove(process)
        self._held_up.discard(process)
        with suppress(KeyError):
            self._selector.unregister(process.channel)
        for each in (process.channel, *(passenger for _, passenger in process.unsent)):
            if each:
                each.close()
        process.unsent.clear()
        process.group.leave()

    def _add(self, process: QemuProcess) -> QemuProcess:
        self.processes.add(process)
        process.group.members += 1
        self._listen(process)
        return process

    def _listen(self, process: QemuProcess) -> None:
        events = selectors.EVENT_READ * (process not in self._held_up)
        events |= selectors.EVENT_WRITE * bool(process.unsent)
        if process.channel not in self._selector.get_map():
            if events:
                self._selector.register(process.channel, events, process)
        elif events:
            self._selector.modify(process.channel, events, process)
        else:
            self._selector.unregister(process.channel)

    def _unread(self) -> list[bytes]:
        """Say how much of its script each process has yet to take."""
        return [fcntl.ioctl(x.channel, termios.TIOCOUTQ, bytes(4)) for x in self.processes]

    @contextmanager
    def _room_for_process(self) -> Iterator[None]:
        if len(self.processes) >= MOST_PROCESSES:
            raise EmutraceError(
                f"the recording has more than {MOST_PROCESSES:,} processes at once, which no run "
                "can: record it again"
            )
        try:
            yield
        except OSError as error:
            raise EmutraceError(
                f"cannot replay {len(self.processes) + 1:,} processes at once ({error.strerror}): "
                "raise `ulimit -n` and `ulimit -u`"
            ) from None

    def _spawn(self, image: int, launch: QemuLaunch) -> QemuProcess:
        qemu, arch, cpu, addresses = launch
        (ours, theirs), stub = _socket_pair(), os.memfd_create("stub")
        given = {
            "replay": theirs.fileno(),
            "files": self._pools.files,
            "shared": self._pools.shared,
        }
        try:
            os.write(stub, stub_for(arch))
            command = [
                *(*qemu.command, *qemu.options, "-seed", "1", *(("-cpu", cpu) if cpu else ())),
                *("-plugin", qemu.plugin_option(**{k: str(v) for k, v in given.items()})),
                *("-0", "stub", "--", f"/proc/self/fd/{stub}"),
            ]
            group = Group(command, qemu.environment, (*given.values(), stub), self._errors)
        finally:
            theirs.close()
            os.close(stub)
        process = self._add(QemuProcess(image, ours, launch, group))
        process.add(OpKind.GUEST, table_for(arch.name, cpu))
        process.add(OpKind.ADDRESSES, np.array(addresses, np.uint64).tobytes())
        return process

    def _transmit(self, process: QemuProcess) -> None:
        data, passenger = process.unsent[0]
        try:
            if passenger:
                sent = socket.send_fds(process.channel, [data], [passenger.fileno()])
                passenger.close()
            else:
                sent = process.channel.send(data)
        except BlockingIOError:
            return
        except ConnectionError:  # What it said last is still to be read.
            sent = len(data)
        process.unsent[0] = (data[sent:], None)
        if sent == len(data):
            process.unsent.popleft()
        if not process.unsent:
            self._listen(process)

    def _receive(self, process: QemuProcess) -> None:
        more, received, at = b"", process.received, 0
        with suppress(ConnectionError):
            more = process.channel.recv(RECEIVED_AT_ONCE)
        if not more:
            words = from_guest(os.pread(self._errors, RECEIVED_AT_ONCE, 0)).splitlines()
            raise Failed(process, None, "".join(words[-1:]))
        received += more
        process.backlog = len(more) + (process.backlog if process.outputs or process.answers else 0)
        if process.backlog > LARGEST_BACKLOG:
            self._held_up.add(process)
            self._listen(process)
        while len(received) - at >= OP_SIZE:
            op = c.Op.from_buffer_copy(received, at)
            if op.bytes > LARGEST_BACKLOG:
                raise Failed(process, c.Op(OpKind.FAILED, flags=Failure.SCRIPT))
            if (end := at + OP_SIZE + op.bytes) > len(received):
                break
            answer, at = Answer(op, bytes(received[at + OP_SIZE : end])), end
            if op.kind == OpKind.FAILED:
                raise Failed(process, op, data=answer.data)
            if op.kind == OpKind.EXIT and process.is_exiting:
                process.has_exited = True
                return self.discard(process)
            if op.kind == OpKind.ACCESSES:
                self.accesses[process.image] += answer.data
            else:
                (process.outputs if op.kind == OpKind.OUTPUT else process.answers).append(answer)
        del received[:at]


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BYTES)
    return ours, theirs
