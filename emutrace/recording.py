"""A recording, and everything that can be asked of it."""

import operator
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.calls import Calls, Functions, call_batches
from emutrace.analysis.instruction_log import Choice, Instruction, InstructionLog
from emutrace.analysis.lines.annotation import AnnotatedFunction, annotate
from emutrace.analysis.memory.access_batches import access_batches
from emutrace.analysis.memory.access_gaps import access_gaps
from emutrace.analysis.memory.contents import DEFAULT_BYTES, Contents, contents
from emutrace.analysis.memory.counters import MemoryCounter, memory_counters, watched_targets
from emutrace.analysis.memory.cut import Moment
from emutrace.analysis.memory.places import Places
from emutrace.analysis.memory.writes import Write, who_wrote
from emutrace.analysis.names.function_names import find_functions
from emutrace.analysis.overview import Overview, OverviewBuilder, build_overview
from emutrace.analysis.profile import (
    Caller,
    FunctionCost,
    TreeNode,
    call_tree,
    callers,
    flat_profile,
)
from emutrace.analysis.program_events import Event, program_events
from emutrace.analysis.stacks import StackNamer, ThreadStack
from emutrace.analysis.stacks_at import stacks_at
from emutrace.analysis.syscall_log import Syscall, syscall_log
from emutrace.base.errors import BadRecording, EmutraceError
from emutrace.base.output import Output, StrPath
from emutrace.engine.engine import Engine, EngineOptions
from emutrace.engine.layouts import END_OF_TIME, Ending
from emutrace.engine.playback import Progress
from emutrace.export import choose_format
from emutrace.export.job import Job
from emutrace.export.timeline import Clock, Exported
from emutrace.format.chunks import ChunkKind
from emutrace.format.reader import RecordingReader


@dataclass(frozen=True)
class Outcome:
    """How the run ended. A recording that was cut off does not know."""

    exit_status: int | None = None  # As a shell gives it: 128 + N after signal N.
    signal: int | None = None
    timed_out: bool = False
    losses: tuple[str, ...] = ()  # What went untraced, and why.
    stopped_at: str | None = None  # The function at whose call the recording ended.
    panic: str | None = None  # What a guest's kernel said.
    icount: int | None = None  # QEMU's own count of a machine's instructions since its reset.
    ended_early: bool = False  # Tracing broke down while the guest ran on; `losses` says why.
    untraced: tuple[str, ...] = ()  # Those of `losses` that are programs which ran unseen.
    refused_by_qemu: tuple[str, ...] = ()  # Calls that Linux has; the program may have coped.
    qemu_faults: tuple[str, ...] = ()  # Deaths that are the emulator's doing.
    was_paused: bool = False  # The guest ran for a while with the recording off.


@dataclass(frozen=True)
class Summary:
    outcome: Outcome
    overview: Overview


class Recording:
    """Times are places on the instruction axis. Set `progress` to follow long replays.

    `symbols` are ELF files, a JIT's maps, or folders of them. They supply the names and source
    positions which the recording lacks.
    """

    def __init__(self, path: StrPath, symbols: StrPath | Sequence[StrPath] = ()) -> None:
        self.path: Path = Path(path)
        self.progress: Progress | None = None
        if self.path.is_fifo():  # Opening one may block, and it cannot seek.
            raise BadRecording(f"{self.path} is a pipe: save the recording to a file first")
        self._reader = RecordingReader(self.path)
        self._summary: Summary | None = self._reader.last_json(ChunkKind.SUMMARY, Summary)
        places = [symbols] if isinstance(symbols, str | os.PathLike) else symbols
        self._symbols = tuple(map(Path, places))
        for place in self._symbols:
            from emutrace.analysis.names.resymbolize import add_symbols  # It is slow to import.

            add_symbols(self._reader, place)

    def __repr__(self) -> str:
        return f"Recording({str(self.path)!r})"

    @property
    def reader(self) -> RecordingReader:
        """No part of the API: the file's contents, for our analyses of several recordings."""
        return self._reader

    @property
    def complete(self) -> bool:
        """False if the file was cut off, tracing broke down, or a program ran untraced."""
        return self.reaches_end and not self.outcome.untraced

    @property
    def reaches_end(self) -> bool:
        """No part of the API: whether what was traced was recorded to its end."""
        return self._summary is not None and not self.outcome.ended_early

    @property
    def has_accesses(self) -> bool:
        return bool(self._reader.head["accesses"])

    @property
    def outcome(self) -> Outcome:
        return self._summary.outcome if self._summary else Outcome()

    @cached_property
    def overview(self) -> Overview:
        if self._summary:
            return self._summary.overview
        overview_builder, engine = self._overview_builder
        return overview_builder.overview(engine)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for runs whose threads ran the same instructions. It takes a replay."""
        from emutrace.analysis.fingerprint import fingerprint  # It is slow to import.

        return fingerprint(self._reader, self.progress)

    @property
    def console(self) -> str:
        """The last of what a machine wrote to its console."""
        return self._reader.last_json(ChunkKind.CONSOLE, str) or ""

    def info(self, with_fingerprint: bool = True) -> dict[str, Any]:
        """Give what `emutrace info --json` prints."""
        head = self._reader.head
        return {
            "format_version": self._reader.file.version,
            "mode": head["mode"],
            "arch": head["arch"],
            "command": head["command"],
            "qemu": head["qemu"],
            **head.get("machine", {}),
            "has_accesses": self.has_accesses,
            **({"cpu": head["cpu"]} if head.get("cpu") else {}),
            "complete": self.complete,
            **asdict(self.outcome),
            **asdict(self.overview),
            **({"fingerprint": self.fingerprint} if with_fingerprint else {}),
            "modules": [module._asdict() for module in self._reader.code.modules],
        }

    def profile(self) -> list[FunctionCost]:
        """Give every function that ran, by falling `self`."""
        return flat_profile(self._reader, self.progress)

    def tree(self, min_percent: float = 0.5, max_depth: int = 100) -> list[TreeNode]:
        if not 0 <= min_percent <= 100:
            raise EmutraceError("--min-percent takes a number from 0 to 100")
        if max_depth < 1:
            raise EmutraceError("--depth takes a number from 1 up")
        return call_tree(self._reader, min_percent, max_depth, self.progress)

    def callers(self, function: str) -> list[Caller]:
        return callers(self._reader, find_functions(self._reader, function), self.progress)

    def stacks(self, at: int | None = None) -> list[ThreadStack]:
        """Give the threads' stacks at a time. Without one, give them at the crash or at the end;
        a thread that crashed is then first."""
        if at is not None:
            return stacks_at(self._reader, self._moment(at))
        stored = self._reader.final_stacks if self.reaches_end else None
        namer, process_table = StackNamer(self._reader), self._reader.process_table
        return [
            ThreadStack(
                each["pid"],
                each["tid"],
                process_table.thread_name(each["process_image"], each["tid"]),
                each["ending"] == Ending.ENDED_BY_SIGNAL,
                each.get("signal"),
                each["syscall"],
                namer.frames(each["frames"]),
                each.get("cpu"),
            )
            for each in (self._overview_builder[0].final_stacks({}) if stored is None else stored)
        ]

    def syscalls(
        self,
        only: str | None = None,
        *,
        pid: int | None = None,
        failed: bool = False,
        stacks: bool = False,
        start: int | None = None,
        end: int | None = None,
    ) -> Iterator[Syscall]:
        """`only` is a filter such as "openat,read" or "!%memory". `pid` may be a tid."""
        options = EngineOptions(*self._window(start, end), syscalls=True, syscall_stacks=stacks)
        if pid is not None and not self._has_thread(pid):
            self._places.process_images_of(pid)  # Raises unless it is a process.
        return (
            call
            for call in syscall_log(self._reader, options, only, self.progress)
            if pid in (None, call.pid, call.tid) and (call.error or not failed)
        )

    def accesses(
        self, *, start: int | None = None, end: int | None = None
    ) -> Iterator[NDArray[np.void]]:
        """Give memory accesses in batches, with the fields of `analysis.access_batches.ACCESS`."""
        self._require_accesses()
        return access_batches(self._reader, *self._window(start, end), self.progress)

    @property
    def functions(self) -> Functions:
        """Names for the `function` of a call."""
        return Functions(self._reader.code)

    def calls(
        self, function: str | None = None, *, start: int | None = None, end: int | None = None
    ) -> Iterator[Calls]:
        """Give calls in batches, with the fields of `analysis.calls.CALL`, each as it ends."""
        window = EngineOptions(*self._window(start, end))
        return call_batches(self._reader, window, function, self.progress)

    def events(self, *, start: int | None = None, end: int | None = None) -> Iterator[Event]:
        """Give the program's own spans, marks and counters, each as it ends."""
        return program_events(self._reader, *self._window(start, end), self.progress)

    def access_gaps(self) -> list[str]:
        """Say which accesses the recording is known to lack."""
        return list(access_gaps(self._reader, self.overview.gaps)) if self.has_accesses else []

    @property
    def orders_threads(self) -> bool:
        """True if only one thread ran at a time, so that all accesses are in their true order."""
        return bool(self._reader.head.get("machine", {}).get("cpus") == 1)

    def dump(
        self,
        *,
        start: int | None = None,
        end: int | None = None,
        tid: int | None = None,
        pid: int | None = None,
        function: str | None = None,
        address: str | int | None = None,
    ) -> Iterator[Instruction]:
        """Give the instructions that ran. `address` is a place that they lie in or access."""
        window = EngineOptions(*self._window(start, end), accesses=self.has_accesses)
        if tid is not None and not self._has_thread(tid):
            raise EmutraceError(f"no thread {tid} ran: `emutrace info` lists those that did")
        process_images = None if pid is None else self._places.process_images_of(pid)
        targets = [] if address is None else self._places.find(_spelled(address))
        choice = Choice(tid, process_images, function, targets)
        return iter(InstructionLog(self._reader, self._places, window, choice))

    def who_wrote(
        self,
        place: str | int,
        at: int | None = None,
        *,
        size: int | None = None,
        pid: int | None = None,
        tid: int | None = None,
    ) -> Iterator[Write]:
        """Give the writes to SYMBOL[+OFFSET][:SIZE] or an address up to a time, newest first."""
        self._require_accesses()
        targets = self._places.find(_spelled(place), size, pid)
        return who_wrote(self._reader, self._places, targets, self._clock(at, tid), self.progress)

    def memory(
        self,
        place: str | int,
        at: int | None = None,
        *,
        size: int | None = None,
        pid: int | None = None,
        tid: int | None = None,
    ) -> Contents:
        """Give the known bytes of a place just after the instruction at a time, or at the end."""
        self._require_accesses()
        targets = self._places.find(_spelled(place), size, pid, unsized=DEFAULT_BYTES)
        time = self._moment(self.overview.end if at is None else at)
        return contents(self._reader, targets, time, self._clock(at, tid), self.progress)

    def lines(self, function: str | None = None) -> list[AnnotatedFunction]:
        """Give exact counts by source line and instruction, for each function by falling cost."""
        return list(annotate(self._reader, function, self.progress))

    def memory_counters(
        self, watch: Sequence[str] = (), *, start: int | None = None, end: int | None = None
    ) -> Iterator[MemoryCounter]:
        """Give mapped memory, memory traffic and the watched variables over time."""
        if isinstance(watch, str):
            raise EmutraceError("`watch` takes a list, even of one")
        if watch:
            self._require_accesses()
        watched = watched_targets(self._places, watch) if watch else {}
        first, last = self._window(start, end)
        first = max(first, self.overview.start) if self.reaches_end else first
        return memory_counters(self._reader, first, last, watched, self.progress)

    def export(
        self,
        path: StrPath,
        format: str | None = None,
        *,
        start: int | None = None,
        end: int | None = None,
        max_slices: int | None = None,
        clock: Clock = "instructions",
        watch: Sequence[str] = (),
    ) -> Exported:
        """Write a file for a viewer, in the format that is named or else that its ending says.

        By default a window is written in full, and a whole run within the format's limit;
        `max_slices=0` lifts that.
        """
        target, window = Path(path), EngineOptions(*self._window(start, end))
        chosen = choose_format(format, target, clock)
        if target.exists() and self.path.exists() and target.samefile(self.path):
            raise EmutraceError(f"{target} is the recording itself: choose another name with -o")
        if max_slices is not None and max_slices < 0:
            raise EmutraceError("--max-slices takes a count, or 0 for no limit")
        if max_slices is None and start is None and end is None:
            max_slices = chosen.limit
        if watch and chosen.name != "perfetto":
            raise EmutraceError("--watch draws in a Perfetto trace: end the file in .pftrace")
        counters = self.memory_counters(watch, start=start, end=end)
        with Output(target) as output:
            given = (self._reader, output, window, max_slices, clock, self._symbols, self.progress)
            exported = chosen.write(Job(*given, counters, lambda: self._holds_all(window)))
            if target == self.path.with_suffix(".pftrace") and self._reader.file.was_replaced:
                raise EmutraceError(
                    f"{self.path} is now another run's, and {target} must go with it: "
                    "choose another name with -o"
                )
            output.publish()
        return exported

    def _holds_all(self, window: EngineOptions) -> bool:
        outcome = self.outcome  # That of `ctl snapshot` is blank.
        if not self.complete or outcome.stopped_at or outcome.was_paused or outcome == Outcome():
            return False
        known = self.overview
        return not (known.start or known.gaps or window.start) and window.end >= known.end

    @cached_property
    def _overview_builder(self) -> tuple[OverviewBuilder, Engine]:
        return build_overview(self._reader, self.progress)

    @cached_property
    def _places(self) -> Places:
        return Places(self._reader)

    def _require_accesses(self) -> None:
        if not self.has_accesses:
            raise EmutraceError(f"{self.path} has no memory accesses: record it with --mem")

    def _moment(self, time: int) -> int:
        """The end stands for the last instruction."""
        known, time = self.overview, operator.index(time)
        if not known.start <= time <= known.end:
            raise EmutraceError(
                f"{self.path} covers the times {known.start} to {known.end}: "
                "choose --at within them"
            )
        return max(min(time, known.end - 1), 0)

    def _clock(self, at: int | None, tid: int | None) -> Moment:
        if tid is not None and at is None:
            raise EmutraceError("--tid says whose time --at is: give --at too")
        if tid is not None and not self._has_thread(tid):
            raise EmutraceError(f"no thread {tid} ran: `emutrace info` lists those that did")
        is_end = at is None or (at == self.overview.end and tid is None)
        return Moment() if at is None or is_end else Moment(self._moment(at), tid)

    def _has_thread(self, tid: int) -> bool:
        return any(one.tid == tid for each in self.overview.processes for one in each.threads)

    def _window(self, start: int | None, end: int | None) -> tuple[int, int]:
        """A time may be NumPy's, from a batch, and a window may reach past the recording."""
        first = 0 if start is None else max(operator.index(start), 0)
        last = END_OF_TIME if end is None else min(operator.index(end), END_OF_TIME)
        if first >= last:
            raise EmutraceError(f"the window from {first} to {last} is empty: give a later --to")
        if self.reaches_end and (start, end) != (None, None):
            known = self.overview
            if first >= known.end or last <= known.start:
                raise EmutraceError(
                    f"{self.path} covers the times {known.start} to {known.end}: "
                    "choose --from and --to within them"
                )
        return first, last


def _spelled(place: str | int) -> str:
    return place if isinstance(place, str) else hex(place)
