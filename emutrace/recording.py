"""A recording, and everything that can be asked of it."""

import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.calls import Calls, Functions, call_batches
from emutrace.analysis.instruction_log import Instruction, InstructionFilter, InstructionLog
from emutrace.analysis.lines.annotation import AnnotatedFunction, annotate
from emutrace.analysis.memory.access_batches import access_batches
from emutrace.analysis.memory.contents import DEFAULT_BYTES, Contents, contents
from emutrace.analysis.memory.counters import MemoryCounter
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
from emutrace.analysis.races.search import RaceReport, find_races
from emutrace.analysis.recorded_run import RecordedRun
from emutrace.analysis.stacks import ThreadStack
from emutrace.analysis.stacks_at import stacks_at
from emutrace.analysis.syscall_log import Syscall, syscall_log
from emutrace.base.errors import EmutraceError
from emutrace.base.options import naming_arguments
from emutrace.base.output import StrPath
from emutrace.base.text import say_nothing
from emutrace.capture.options import OutputOptions, QemuPath, RecordingOptions, Watch
from emutrace.engine.engine import WHOLE_RUN, Window
from emutrace.engine.playback import Progress
from emutrace.export.timeline import Exported
from emutrace.export.write import export_run
from emutrace.format.chunks import is_bundle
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
        bundle = None
        if not isinstance(source, RecordingReader) and is_bundle(Path(source)):
            from emutrace.replay.rerun import recording_of_bundle

            source = recording_of_bundle(bundle := Path(source), say_nothing)
        super().__init__(source, symbols)
        self.path = bundle or self.path
        self._replayed: tuple[Recording, Window] | None = None  # The latest, for a question.
        # For the wait before an answer begins, if `progress` is not set.
        self.replay_progress: Progress | None = None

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
        return self.final_stacks() if at is None else stacks_at(self.reader, self.moment(at))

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
        window = self.window(start, end)
        return access_batches(self._with_accesses(window).reader, window, self.progress)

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
        return self.reader.takes_turns or self.reader.head.get("machine", {}).get("cpus") == 1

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
        source = self
        if self._needs_replay:
            window = window._replace(start=max(window.start, self.overview.start))
            source = self._with_accesses(window)
        process_images = None if pid is None else source.places.process_images_of(pid)
        targets = [] if address is None else source.places.find(_spelled(address))
        choice = InstructionFilter(tid, process_images, function, targets)
        return iter(InstructionLog(source.reader, source.places, window, choice))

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
        clock, source = self._clock(at, tid), self._up_to(at)
        targets = source.places.find(_spelled(place), size, pid)
        return who_wrote(source.reader, source.places, targets, clock, source.progress)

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
        clock, source = self._clock(at, tid), self._up_to(at)
        targets = source.places.find(_spelled(place), size, pid, unsized=DEFAULT_BYTES)
        time = self.moment(self.overview.end if at is None else at)
        if self._replays_programs:
            from emutrace.replay.programs.questions import read_memory

            return read_memory(self.reader, targets, time, self.progress)
        found = contents(source.reader, targets, time, clock, self.progress)
        if all(found.known) or not self.replayable:
            return found
        from emutrace.replay.machine.replayer import MachineReplayer

        return MachineReplayer(self, progress=self.progress).completed(found)

    def races(self) -> RaceReport:
        """Execute a program again, and give the data races and lock cycles of its threads."""
        if self.reader.head["mode"] == "system":
            raise EmutraceError(
                f"{self.path} is a whole machine's, and races are found only in a program: "
                "record that with `emutrace record PROGRAM`, without --system"
            )
        if not self._replays_programs:
            raise EmutraceError(f"{self.path} is not replayable: {self.how_to_record()}")
        pids = {each.pid for each in self.overview.processes if len(each.threads) > 1}
        if not pids:
            return RaceReport(gaps=("no process had a second thread",))
        return find_races(self._with_accesses().reader, pids, self.progress)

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

    def access_gaps(
        self, place: str | None = None, *, size: int | None = None, pid: int | None = None
    ) -> list[str]:
        """Say which accesses the recording is known to lack, and which it may lack at a place."""
        if not self._needs_replay or not (place or self._replayed or self._replays_programs):
            return super().access_gaps(place, size=size, pid=pid)
        from emutrace.replay.withheld import stars

        replayed = self._replayed[0] if self._replayed else self._with_accesses()
        return [*stars(self.withheld), *replayed.access_gaps(place, size=size, pid=pid)]

    def memory_counters(
        self, watch: Sequence[str] = (), *, start: int | None = None, end: int | None = None
    ) -> Iterator[MemoryCounter]:
        """Give mapped memory, memory traffic and the watched variables over time."""
        is_watched = watch and not isinstance(watch, str) and self._needs_replay
        source = (
            self._with_accesses(self.window(start, end)._replace(start=0)) if is_watched else self
        )
        return RecordedRun.memory_counters(source, watch, start=start, end=end)

    def replay(
        self,
        output: StrPath = "trace",
        *,
        export: bool = True,
        mem: bool = False,
        start: Start = None,
        end: End = None,
        qemu: QemuPath = None,
    ) -> "Recording":
        """Execute it again, and give a new recording of a window. Raise if the run differs."""
        from emutrace.replay.kinds import replayer_of, sparing

        chosen = sparing(self.path, OutputOptions(output=output, export=export, mem=mem))
        again = replayer_of(self, qemu=qemu).execute(chosen, self.window(start, end))
        return Recording(again.checked().recording.reader)

    @property
    def _replays_programs(self) -> bool:
        return self.replayable and self.reader.takes_turns

    @property
    def _needs_replay(self) -> bool:
        head = self.reader.head
        has_all = self.has_accesses and not (head.get("mem_functions") or head.get("mem_range"))
        return self.replayable and not has_all

    def _with_accesses(self, window: Window = WHOLE_RUN) -> "Recording":
        """Give a recording of the same run that has them in a window."""
        if not self._needs_replay:
            self.require_accesses()
            return self
        if self._replays_programs:
            from emutrace.replay.programs.questions import ReplayingReader

            progress = self.progress or self.replay_progress
            replaying = Recording(ReplayingReader(self.reader, window, progress))
            replaying.path = self.path
            return replaying
        from emutrace.replay import kept
        from emutrace.replay.machine.replayer import MachineReplayer

        if not (self._replayed and kept.covers(self._replayed[1], window)):
            replayer = MachineReplayer(self, progress=self.progress or self.replay_progress)
            reader, covered = kept.with_accesses(replayer, window)
            self._replayed = Recording(reader, self.symbols), covered
        replayed = self._replayed[0]
        replayed.path, replayed.progress = self.path, self.progress
        return replayed

    def _up_to(self, at: int | None) -> "Recording":
        is_early = at is not None and self._needs_replay
        return self._with_accesses(Window(0, self.moment(at or 0) + 1) if is_early else WHOLE_RUN)

    def _clock(self, at: int | None, tid: int | None) -> QueryTime:
        if tid is not None and at is None:
            raise EmutraceError("--tid says whose time --at is: give --at too")
        if tid is not None and not self._has_thread(tid):
            raise EmutraceError(f"no thread {tid} ran: `emutrace info` lists those that did")
        is_end = at is None or (at == self.overview.end and tid is None)
        return QueryTime() if at is None or is_end else QueryTime(self.moment(at), tid)

    def _has_thread(self, tid: int) -> bool:
        return any(one.tid == tid for each in self.overview.processes for one in each.threads)


def _spelled(place: str | int) -> str:
    return place if isinstance(place, str) else hex(place)


# Their errors name their arguments, and not the flags that go with them.
_METHODS = dict(inspect.getmembers(Recording, inspect.isfunction))
for _name, _method in _METHODS.items():
    if _name == "__init__" or not _name.startswith("_"):
        setattr(Recording, _name, naming_arguments(_method, [RecordingOptions, *_METHODS.values()]))
