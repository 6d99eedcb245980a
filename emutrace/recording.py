"""A recording, and everything that can be asked of it."""

import inspect
import operator
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.calls import Calls, Functions, call_batches
from emutrace.analysis.instruction_log import Instruction, InstructionFilter, InstructionLog
from emutrace.analysis.lines.annotation import AnnotatedFunction, annotate
from emutrace.analysis.memory.access_batches import access_batches
from emutrace.analysis.memory.contents import DEFAULT_BYTES, Contents, contents
from emutrace.analysis.memory.cut import QueryTime
from emutrace.analysis.memory.writes import Write, who_wrote
from emutrace.analysis.names.function_names import find_functions
from emutrace.analysis.profile import (
    Caller,
    FunctionCost,
    TreeNode,
    call_tree,
    callers,
    flat_profile,
)
from emutrace.analysis.program_events import Event, program_events
from emutrace.analysis.recorded_run import RecordedRun
from emutrace.analysis.stacks import ThreadStack
from emutrace.analysis.stacks_at import stacks_at
from emutrace.analysis.syscall_log import Syscall, syscall_log
from emutrace.base.errors import EmutraceError
from emutrace.base.options import naming_arguments
from emutrace.base.output import StrPath
from emutrace.capture.options import RecordingOptions, Watch
from emutrace.export.timeline import Exported
from emutrace.export.write import export_run
from emutrace.format.reader import RecordingReader
from emutrace.options import (
    At,
    Clock,
    ClockOf,
    End,
    FormatName,
    MaxDepth,
    MaxSlices,
    MinPercent,
    OnlyFailed,
    OnlyFunction,
    OnlyPlace,
    OnlyProcess,
    OnlySyscalls,
    OnlyTask,
    OnlyThread,
    Size,
    Start,
    Symbols,
    WithStacks,
)


class Recording(RecordedRun):
    """Times are places on the instruction axis. Set `progress` to follow long questions."""

    def __init__(self, source: StrPath | RecordingReader, symbols: Symbols = ()) -> None:
        super().__init__(source, symbols)

    def __repr__(self) -> str:
        return f"Recording({str(self.path)!r})"

    def profile(self) -> list[FunctionCost]:
        """Give every function that ran, by falling `self`."""
        return flat_profile(self.reader, self.progress)

    def tree(self, min_percent: MinPercent = 0.5, max_depth: MaxDepth = 100) -> list[TreeNode]:
        if not 0 <= min_percent <= 100:
            raise EmutraceError("--min-percent takes a number from 0 to 100")
        if max_depth < 1:
            raise EmutraceError("--depth takes a number from 1 up")
        return call_tree(self.reader, min_percent, max_depth, self.progress)

    def callers(self, function: str) -> list[Caller]:
        return callers(self.reader, find_functions(self.reader, function), self.progress)

    def stacks(self, at: At = None) -> list[ThreadStack]:
        """Give the threads' stacks at a time. Without one, give them at the crash or at the end;
        a thread that crashed is then first."""
        return self.final_stacks() if at is None else stacks_at(self.reader, self._moment(at))

    def syscalls(
        self,
        only: OnlySyscalls = None,
        *,
        pid: OnlyTask = None,
        failed: OnlyFailed = False,
        stacks: WithStacks = False,
        start: Start = None,
        end: End = None,
    ) -> Iterator[Syscall]:
        """Give the syscalls, each as it returns."""
        window = self.window(start, end)
        if pid is not None and not self._has_thread(pid):
            self.places.process_images_of(pid)  # Raises unless it is a process.
        return (
            call
            for call in syscall_log(self.reader, window, stacks, only, self.progress)
            if pid in (None, call.pid, call.tid) and (call.error or not failed)
        )

    def accesses(self, *, start: Start = None, end: End = None) -> Iterator[NDArray[np.void]]:
        """Give memory accesses in batches, with the fields of `analysis.access_batches.ACCESS`."""
        self.require_accesses()
        return access_batches(self.reader, self.window(start, end), self.progress)

    @property
    def functions(self) -> Functions:
        """Names for the `function` of a call."""
        return Functions(self.reader.code)

    def calls(
        self, function: str | None = None, *, start: Start = None, end: End = None
    ) -> Iterator[Calls]:
        """Give calls in batches, with the fields of `analysis.calls.CALL`, each as it ends."""
        return call_batches(self.reader, self.window(start, end), function, self.progress)

    def events(self, *, start: Start = None, end: End = None) -> Iterator[Event]:
        """Give the program's own spans, marks and counters, each as it ends."""
        return program_events(self.reader, self.window(start, end), self.progress)

    @property
    def orders_threads(self) -> bool:
        """True if only one thread ran at a time, so that all accesses are in their true order."""
        return bool(self.reader.head.get("machine", {}).get("cpus") == 1)

    def dump(
        self,
        *,
        start: Start = None,
        end: End = None,
        tid: OnlyThread = None,
        pid: OnlyProcess = None,
        function: OnlyFunction = None,
        address: OnlyPlace = None,
    ) -> Iterator[Instruction]:
        """Give the instructions that ran. `address` is a place that they lie in or access."""
        window = self.window(start, end)
        if tid is not None and not self._has_thread(tid):
            raise EmutraceError(f"no thread {tid} ran: `emutrace info` lists those that did")
        process_images = None if pid is None else self.places.process_images_of(pid)
        targets = [] if address is None else self.places.find(_spelled(address))
        choice = InstructionFilter(tid, process_images, function, targets)
        return iter(InstructionLog(self.reader, self.places, window, choice))

    def who_wrote(
        self,
        place: str | int,
        at: At = None,
        *,
        size: Size = None,
        pid: OnlyProcess = None,
        tid: ClockOf = None,
    ) -> Iterator[Write]:
        """Give the writes to SYMBOL[+OFFSET][:SIZE] or an address up to a time, newest first."""
        self.require_accesses()
        targets = self.places.find(_spelled(place), size, pid)
        return who_wrote(self.reader, self.places, targets, self._clock(at, tid), self.progress)

    def memory(
        self,
        place: str | int,
        at: At = None,
        *,
        size: Size = None,
        pid: OnlyProcess = None,
        tid: ClockOf = None,
    ) -> Contents:
        """Give the known bytes of a place just after the instruction at a time, or at the end."""
        self.require_accesses()
        targets = self.places.find(_spelled(place), size, pid, unsized=DEFAULT_BYTES)
        time = self._moment(self.overview.end if at is None else at)
        return contents(self.reader, targets, time, self._clock(at, tid), self.progress)

    def lines(self, function: str | None = None) -> list[AnnotatedFunction]:
        """Give exact counts by source line and instruction, for each function by falling cost."""
        return list(annotate(self.reader, function, self.progress))

    def export(
        self,
        path: StrPath,
        format: FormatName = None,
        *,
        start: Start = None,
        end: End = None,
        max_slices: MaxSlices = None,
        clock: Clock = "instructions",
        watch: Watch = (),
    ) -> Exported:
        """Write a file for a viewer, in the format that is named or else that its ending says."""
        return export_run(self, path, format, start, end, max_slices, clock, watch)

    def _moment(self, time: int) -> int:
        """The end stands for the last instruction."""
        known, time = self.overview, operator.index(time)
        if not known.start <= time <= known.end:
            raise EmutraceError(
                f"{self.path} covers the times {known.start} to {known.end}: "
                "choose --at within them"
            )
        return max(min(time, known.end - 1), 0)

    def _clock(self, at: int | None, tid: int | None) -> QueryTime:
        if tid is not None and at is None:
            raise EmutraceError("--tid says whose time --at is: give --at too")
        if tid is not None and not self._has_thread(tid):
            raise EmutraceError(f"no thread {tid} ran: `emutrace info` lists those that did")
        is_end = at is None or (at == self.overview.end and tid is None)
        return QueryTime() if at is None or is_end else QueryTime(self._moment(at), tid)

    def _has_thread(self, tid: int) -> bool:
        return any(one.tid == tid for each in self.overview.processes for one in each.threads)


def _spelled(place: str | int) -> str:
    return place if isinstance(place, str) else hex(place)


# Their errors name their arguments, and not the flags that go with them.
_METHODS = dict(inspect.getmembers(Recording, inspect.isfunction))
for _name, _method in _METHODS.items():
    if _name == "__init__" or not _name.startswith("_"):
        setattr(Recording, _name, naming_arguments(_method, [RecordingOptions, *_METHODS.values()]))
