"""A machine that can be brought to any instruction of its run.

QEMU can stop at a count of instructions only while it follows a log of its own making. So each
checkpoint is a snapshot with a log of the stretch after it. One log can't serve several snapshots:
loading one starts a timer in the serial ports, and QEMU waits for ever unless the log has that too.
"""

import json
import signal
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from typing import IO

from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark
from emutrace.capture.drain import Drain
from emutrace.vm import snapshots
from emutrace.vm.emulator import path_to, scratch_file
from emutrace.vm.guest import Guest
from emutrace.vm.start_up import StartUp

CLUSTER_BITS = 16
NEAR = 1 << 23  # Instructions that take less time than a snapshot takes to load.
AHEAD = 1 << 26  # How far a log goes past the goal for which it is made.
FAR = 1 << 29  # The least between the snapshots that a long way leaves behind.
KEPT_CHECKPOINTS, MOST_STALE = 24, 6
QUICK_POLL_SECONDS, DOUBT_SECONDS, STUCK_SECONDS = 0.0005, 1, 30


class _Stuck(EmutraceError):
    pass


class UntracedMachine(StartUp):
    """Signals stay ours, since we also wait for gdb, and then poll nothing."""

    poll_seconds = QUICK_POLL_SECONDS

    def __init__(
        self,
        guest: Guest,
        options: Sequence[str],
        feed: IO[bytes] | None,
        resources: ExitStack,
        snapshot: IO[bytes] | None = None,
    ) -> None:
        self._drain = drain = resources.enter_context(Drain())
        drain.system.pretends, descriptors = True, [feed.fileno()] if feed else []
        fed = {"feed": str(feed.fileno())} if feed else {}
        plugin = drain.plugin_options(guest.qemu, guest.hardware.arch, **fed)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        super().__init__(guest, (*options, *plugin), descriptors, resources, snapshot=snapshot)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.be_patient()

    def drain(self) -> None:
        self._drain.notes()

    def icount(self) -> int:
        return int(self.ask("query-replay")["icount"])

    def run_until(self, is_there: Callable[[], bool], patience: float = STUCK_SECONDS) -> None:
        """Or until it stops by itself."""
        seen, when = -1, time.monotonic()

        def is_done() -> bool:
            nonlocal seen, when
            self.drain()
            if time.monotonic() - when > patience:
                before, seen, when = seen, self.icount(), time.monotonic()
                if seen == before:
                    raise _Stuck("QEMU got stuck on the way there: go to another time")
            return "STOP" in self.monitor.events or is_there()

        self.monitor.events.pop("STOP", None)
        self.ask("cont")
        self.wait_until(is_done)
        if "STOP" not in self.monitor.events:
            self.ask("stop")
            self.wait_until(lambda: "STOP" in self.monitor.events)
        self.ask_stub(b"qAttached")  # This also reads what the stub has told of the stop.

    def ask_stub(self, packet: bytes) -> bytes:
        try:
            return self.stub.step() if packet == b"s" else self.stub.ask(packet)
        except OSError:
            raise EmutraceError("QEMU no longer answers: start the debugger again") from None


@dataclass(eq=False)
class _LoggedSnapshot:
    name: str  # Of its snapshot.
    icount: int
    log: IO[bytes]
    end: int = -1  # Of the log.


class LoggedMachine:
    def __init__(
        self, guest: Guest, is_boot: bool, span: range, resources: ExitStack, remark: Remark
    ) -> None:
        """`span` has the counts from when the plugin has fed the guest, which no snapshot knows of,
        to the end of the run."""
        self._guest, self._is_boot, self._span = guest, is_boot, span
        self._resources = resources
        # Where snapshots forget the timers, a run only repeats from the first, in a new QEMU.
        self._can_load = guest.hardware.machine.timer_register is None
        self._can_reload = self._can_load and not is_boot  # Into a QEMU that has run.
        self._feed = guest.feed(resources, image=is_boot, payload=True)
        (disk := scratch_file(resources)).write(_empty_qcow2())
        disk.flush()
        file = {"driver": "file", "filename": path_to(disk)}
        node = {"driver": "qcow2", "node-name": "snapshots", "backing": None, "file": file}
        drive = ("-blockdev", json.dumps(node))
        self._first = _LoggedSnapshot("first", 0, scratch_file(resources))
        self._names = (f"later-{number}" for number in count())
        self._stale: list[str] = []  # Snapshots that are no longer wanted.
        self._later: list[_LoggedSnapshot] = []  # The last used at the end.
        self._running = resources.enter_context(ExitStack())
        self._followed: _LoggedSnapshot | None = None  # Whose log the running QEMU follows.
        if is_boot:
            self._options = (*snapshots.boot_options(guest, resources), *drive)
            return
        self._options = (*snapshots.board_options(guest), *drive)
        with ExitStack() as step:
            snapshot = snapshots.open_snapshot(guest, step, None, remark)
            machine = UntracedMachine(guest, self._options, None, step, snapshot)
            machine.finish_restoring()
            machine.monitor.ask("blockdev-set-active", active=True)  # An older QEMU needs none.
            machine.monitor_command(f"savevm {self._first.name}")
            self._first.icount = machine.icount()
            machine.quit()

    def seek(self, goal: int) -> None:
        try:
            self._seek(goal)
        except _Stuck:
            if not self._can_reload:
                raise
            self._can_reload = False  # Some machines keep state that a snapshot does not replace.
            self._seek(goal)

    def _seek(self, goal: int) -> None:
        followed, self._followed = self._followed, None
        base, now = self._before(goal), self._machine.icount() if followed else 0
        if not (followed and now <= goal <= followed.end and base.icount < now + AHEAD):
            if self._can_load and goal - max(base.icount, self._span.start) > 4 * NEAR:
                self._leave_checkpoints(base, goal - NEAR)
                base, followed = self._before(goal), None
            if base.end < goal:
                self._log(base, [goal + AHEAD if self._can_load else self._span.stop], saves=False)
                followed = None
            if base is followed and self._can_reload:
                self._machine.monitor_command(f"loadvm {base.name}")
            else:
                self._start(base, "replay")
            followed = base
        if goal > self.icount():
            self._machine.ask("replay-break", icount=goal)
            self._machine.run_until(
                lambda: False, DOUBT_SECONDS if self._can_reload else STUCK_SECONDS
            )
        self._followed = followed

    def icount(self) -> int:
        return self._machine.icount()

    def ask(self, packet: bytes) -> bytes:
        """Of QEMU's stub. A step may take a trap that is due, in place of an instruction."""
        return self._machine.ask_stub(packet)

    def _before(self, goal: int) -> _LoggedSnapshot:
        earlier = (each for each in self._later if each.icount <= goal - 1)
        if (found := max(earlier, key=lambda each: each.icount, default=None)) is None:
            return self._first
        self._later.remove(found)
        self._later.append(found)
        return found

    def _leave_checkpoints(self, base: _LoggedSnapshot, last: int) -> None:
        start = max(base.icount, self._span.start)
        step = max(FAR, (last - start) // 8)
        self._log(base, [*range(start + step, last - step // 2, step), last], saves=True)

    def _log(self, base: _LoggedSnapshot, stops: Sequence[int], saves: bool) -> None:
        """Each stop comes a little late, so a snapshot may lie past its goal and go unused."""
        base.end = -1
        machine = self._start(base, "record")
        for stop in stops:
            goal = min(stop, self._span.stop)
            machine.run_until(lambda goal=goal: machine.icount() >= goal)  # type: ignore[misc]
            if saves and "SHUTDOWN" not in machine.monitor.events:
                self._save(base)
        end = machine.icount()
        machine.quit()
        base.end = end

    def _save(self, base: _LoggedSnapshot) -> None:
        machine, icount = self._machine, self.icount()
        if len(self._later) >= KEPT_CHECKPOINTS:
            self._later.remove(oldest := next(each for each in self._later if each is not base))
            self._stale.append(oldest.name)
            oldest.log.close()
        new = _LoggedSnapshot(next(self._names), icount, scratch_file(self._resources))
        if any(each.icount == icount for each in self._later):
            return
        # QEMU refuses while an event is still to be logged, or if the disk is full.
        if not machine.ask("human-monitor-command", **{"command-line": f"savevm {new.name}"}):
            self._later.append(new)

    def _start(self, base: _LoggedSnapshot, mode: str) -> UntracedMachine:
        self._running.close()
        if len(self._stale) > MOST_STALE:  # QEMU 11.1 aborts if it deletes one while it has a log.
            with ExitStack() as step:
                machine = UntracedMachine(self._guest, self._options, None, step)
                while self._stale:
                    machine.monitor_command(f"delvm {self._stale.pop()}")
                machine.quit()
        is_cold = self._is_boot and base is self._first
        loading: tuple[str, ...] = ()
        if mode == "record":  # QEMU saves it anew, with its place in the log.
            if not is_cold:
                loading = ("-loadvm", base.name)
                self._stale.append(base.name)
            base.name = next(self._names)
        icount = f"rr={mode},rrfile={path_to(base.log)},rrsnapshot={base.name}"
        feed = self._feed if base is self._first else None
        options = (*self._options, "-icount", icount, *loading)
        self._machine = UntracedMachine(self._guest, options, feed, self._running)
        if not is_cold:
            self._machine.restart_timers()
        self.ask(b"qXfer:features:read:target.xml:0,1")  # Until then, it tells no single register.
        return self._machine


def _empty_qcow2() -> bytes:
    """A disk of no size, to hold snapshots: a header, a table of counts, and those counts."""
    cluster = 1 << CLUSTER_BITS
    header = struct.pack(">4sI12xI24xQI36xII", b"QFI\xfb", 3, CLUSTER_BITS, cluster, 1, 4, 104)
    parts = (header, struct.pack(">Q", 2 * cluster), struct.pack(">3H", 1, 1, 1))
    return b"".join(each.ljust(cluster, b"\0") for each in parts)
