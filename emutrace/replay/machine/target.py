"""A recorded machine as gdb's target.

The recording says where each step and each breakpoint leads. QEMU is only brought there once gdb
asks for registers or memory. gdb's threads are those of one process, and whichever task is running.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.arch import KERNEL_HALF, Arch
from emutrace.base.c import TrapKind
from emutrace.base.errors import EmutraceError
from emutrace.base.intervals import PAGE
from emutrace.base.text import printable
from emutrace.replay.gdb.hits import Hits, Point, Times
from emutrace.replay.gdb.protocol import unescaped
from emutrace.replay.gdb.target import DebugTarget, Motion, Stop, Watchpoint
from emutrace.replay.machine.logged import LoggedMachine
from emutrace.replay.machine.subject import Subject
from emutrace.replay.machine.tasks import Running, Tasks

IDLE_TID = 1 << 23  # gdb has no thread 0. Linux's ids stay below this.
MOST_STEPS = 8
READ_AHEAD = 24  # Instructions. Going over so many takes less time than one step back.
PIECE_BYTES = 1024  # Within a page.


class MachineTarget(DebugTarget):
    def __init__(
        self,
        run: RecordedRun,
        arch: Arch,
        machine: LoggedMachine,
        tasks: Tasks,
        hits: Hits,
        subject: Subject,
        time: int,
    ) -> None:
        self._run, self._arch, self._machine = run, arch, machine
        self._tasks, self._hits, self._subject = tasks, hits, subject
        self._time, self._shown = time, -1  # gdb's, and QEMU's.
        self._ask_at = lru_cache(1 << 12)(self._ask)
        self._asked: dict[bytes, None] = {}  # Since QEMU last moved.
        self._is_stepping_back = False
        machine.seek(tasks.icount_at(time) - 1)
        self._pc_register = self._find_pc_register()

    def when(self) -> int:
        return self._time

    def goto(self, time: int) -> str:
        if not 0 <= time <= self._tasks.end:
            raise EmutraceError(f"the run covers the times 0 to {self._tasks.end}: choose one")
        self._time = min(time, self._tasks.end - 1)
        task = self._tasks.at(self._time)
        if not task.in_user or task.process_image in self._subject.kin:
            return ""
        name = self._run.reader.process_table.program_name(task.process_image)
        return printable(f"{name} runs here, so gdb has the wrong symbols: use debug --at {time}")

    def stop(self) -> Stop:
        tid = _id_of(self._tasks.at(self._time))
        is_crash = self._time == self._subject.crash
        return Stop(tid, "crash", self._subject.signal) if is_crash else Stop(tid)

    # ---- What is there ----

    def threads(self) -> Mapping[int, str]:
        subject, running = self._subject, self._tasks.at(self._time)
        name = self._run.reader.process_table.thread_name
        found = {
            tid: name(subject.image, tid)
            for tid, life in subject.lifetimes.items()
            if self._time in life
            or (life.start <= self._time <= subject.last and tid in subject.survivors)
        }
        return {_id_of(running): name(running.process_image, running.tid), **found}

    def description(self, name: str) -> bytes | None:
        whole, more = b"", True
        while more and re.fullmatch(r"[\w.-]+", name, re.ASCII):
            answer = self._machine.ask(
                b"qXfer:features:read:%s:%x,800" % (name.encode(), len(whole))
            )
            whole, more = whole + unescaped(answer[1:]), answer.startswith(b"m")
            if answer.startswith(b"l"):
                return whole
        return None

    def registers(self, tid: int, number: int | None) -> bytes:
        time = self._time
        if tid != _id_of(self._tasks.at(time)) and tid in self._subject.lifetimes:
            time = self._time_in_user(tid) or time
        return self._ask_at(time, b"g" if number is None else b"p%x" % number)

    def _time_in_user(self, tid: int) -> int | None:
        """A thread that is not running stands where it last left user mode."""
        like = Running(0, self._subject.image, tid, 0, 0, True, 0)
        last = self._tasks.nearest(like, self._time, False)
        if last is not None and self._tasks.begins_trap(last + 1) == TrapKind.INTERRUPT:
            return self._tasks.nearest(like, self._time, True) or last
        return last

    def memory(self, address: int, size: int) -> bytes:
        time, task = self._time, self._tasks.at(self._time)
        if (
            address < KERNEL_HALF
            and not task.in_user
            and task.process_image not in self._subject.kin
        ):
            time = self._tasks.last_of(self._subject.image, time) or time
            task = self._tasks.at(time)
        start, offset = address - address % PIECE_BYTES, address % PIECE_BYTES
        answer = self._ask_at(time, b"m%x,%x" % (start, PIECE_BYTES))
        if len(answer) == 2 * PIECE_BYTES:
            return bytes.fromhex(answer.decode())[offset:][:size]
        size = min(size, PAGE - address % PAGE)
        return self._subject.untouched(task.process_image, address, size, bool(task.in_user))

    def _ask(self, time: int, packet: bytes) -> bytes:
        if self._is_stepping_back and time < self._shown:
            # gdb goes back through a line one instruction at a time, and asks the same at each.
            usual = list(self._asked)
            for earlier in range(max(time - READ_AHEAD, self._tasks.at(time).time), time):
                self._show(earlier)
                for each in usual:
                    self._ask_at(earlier, each)
        self._show(time)
        self._asked[packet] = None
        return self._machine.ask(packet)

    def _show(self, time: int) -> None:
        if time != self._shown:
            self._shown, self._asked = -1, {}
            self._seek(time)
            self._shown = time

    def _seek(self, time: int) -> None:
        """A trap takes no instruction, so several moments may have one count. QEMU may stop at
        any of them, unless it is stepped there."""
        machine, icount = self._machine, self._tasks.icount_at(time)
        expected = self._hits.address_at(time)
        for start in (icount - 1,) if self._tasks.is_fault(time) else (icount, icount - 1):
            machine.seek(start)
            for _ in range(MOST_STEPS):
                if (now := machine.icount()) == icount and self._pc() == expected:
                    return
                if now > icount:
                    break
                machine.ask(b"s")
        raise EmutraceError(
            f"QEMU did not come to the recorded instruction at {time}: go to a time near it"
        )

    def _pc(self) -> int:
        value = bytes.fromhex(self._machine.ask(b"p%x" % self._pc_register).decode())
        return int.from_bytes(value, self._arch.byte_order)

    def _find_pc_register(self) -> int:
        """It is among the general ones, which come first and are numbered in their order."""
        included = re.findall(rb'href="(.*?)"', self.description("target.xml") or b"")
        core = self.description(included[0].decode()) if included else None
        names = re.findall(rb'<reg\s+name="(\w+)"', core or b"")
        if (found := next((e for e in (b"pc", b"rip") if e in names), None)) is None:
            raise EmutraceError("this QEMU does not describe its registers: try another --qemu")
        return int(names.index(found))

    # ---- Moving ----

    def move(self, motion: Motion) -> Stop:
        subject, now, is_forward = self._subject, self._time, motion.is_forward
        self._is_stepping_back = motion.stepped is not None and not is_forward
        edge = max(now, subject.last) if is_forward else min(now, subject.first)
        goal = (
            None
            if motion.stepped is None
            else self._step(self._task_of(motion.stepped), now, is_forward)
        )
        limit = goal if goal is not None else self._tasks.end - 1 if is_forward else 0
        if crashes := is_forward and subject.crash is not None and now < subject.crash <= limit:
            limit = subject.crash or 0
        for time, cause in self._stops(motion, limit):
            self._time = time
            return Stop(_id_of(self._tasks.at(time)), cause)
        if goal is not None or crashes:
            self._time = limit
            return self.stop() if goal != limit else Stop(self.stop().tid)
        if motion.only is None and motion.stepped is None:
            self._time = edge
        return Stop(motion.only or self.stop().tid, "end" if is_forward else "begin")

    def _task_of(self, tid: int) -> Running:
        running = self._tasks.at(self._time)
        is_other = tid != _id_of(running) and tid in self._subject.lifetimes
        return Running(0, self._subject.image, tid, 0, 0, True, 0) if is_other else running

    def _step(self, task: Running, time: int, is_forward: bool) -> int | None:
        """Go over any trap. An instruction that faulted and then ran counts once."""
        while True:
            found = self._tasks.nearest(task, time + (1 if is_forward else -1), is_forward)
            if found is None or not self._tasks.is_fault(min(time, found)):
                return found
            if self._hits.address_at(found) != self._hits.address_at(time):
                return found
            time = found

    def _stops(self, motion: Motion, limit: int) -> Iterator[tuple[int, str | Watchpoint]]:
        """Give the first on the way to `limit`, if there is one."""
        now, is_forward = self._time, motion.is_forward
        # Going forwards, the next instruction may already be the one.
        start, end = (now, limit + 1) if is_forward else (limit, now)
        points: set[Point] = {*motion.breakpoints, *motion.watchpoints}
        for stretch in self._hits.between(points, start, end, is_forward):
            found = []
            for point, times in stretch:
                times = self._that_count(point, times, motion)
                if motion.stepped is not None and not isinstance(point, Watchpoint):
                    times = times[(times != now) & (times != limit)]
                elif motion.stepped is not None and is_forward:
                    times = times[times != limit]
                if len(times):
                    found.append(
                        (int(times[0 if is_forward else -1]), isinstance(point, Watchpoint), point)
                    )
            if found:
                # A breakpoint comes before its instruction's accesses.
                time, _, point = (min if is_forward else max)(found, key=lambda each: each[:2])
                yield self._placed(time, point, is_forward)

    def _that_count(self, point: Point, times: Times, motion: Motion) -> Times:
        """All programs have the same addresses, so those of user mode count only in ours."""
        tasks = self._tasks.of_times(times)
        counts = np.ones(len(times), bool)
        if (point.address if isinstance(point, Watchpoint) else point) < KERNEL_HALF:
            is_data = isinstance(point, Watchpoint)
            running = self._tasks.at(self._time).process_image
            own = running if running in self._subject.kin else self._subject.image
            counts = np.isin(tasks["process_image"], [own] if is_data else self._subject.kin)
        if motion.only is not None:
            counts &= tasks["tid"] == motion.only
        return times[counts]

    def _placed(self, time: int, point: Point, is_forward: bool) -> tuple[int, str | Watchpoint]:
        """gdb expects to be past an access, or else it takes the last step itself."""
        if not isinstance(point, Watchpoint):
            return time, "breakpoint"
        if is_forward == self._arch.stops_after_access:
            return self._step(self._tasks.at(time), time, True) or time, point
        return time, point


def _id_of(task: Running) -> int:
    return task.tid or IDLE_TID + task.cpu
