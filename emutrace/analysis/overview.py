"""What a recording holds, in brief. It is worked out once and stored at the file's end."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from emutrace import arch
from emutrace.analysis.final_stacks import FinalStacks, ThreadEnd
from emutrace.analysis.names.runtime import is_runtime
from emutrace.analysis.profile import FunctionCost, by_space, costs
from emutrace.engine.engine import Engine, Rows
from emutrace.engine.observers.thread_ends import ThreadEnds
from emutrace.engine.playback import Playback, Progress
from emutrace.format.code import Code, Module
from emutrace.format.processes import ProcessTable
from emutrace.format.reader import RecordingReader

HOTTEST = 5
THREAD_STARTS = ("pthread_create", "clone")
GLUE = 40  # The most that a function such as `frame_dummy` runs in one process.
FUNCTION = 2  # In a RawFrame.


@dataclass(frozen=True)
class Thread:
    tid: int
    name: str
    instructions: int


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int | None
    command: tuple[str, ...]  # After its last exec.
    arch: str
    threads: tuple[Thread, ...]


@dataclass(frozen=True)
class Overview:
    """What a recording holds, in figures."""

    instructions: int
    uncertain_instructions: int  # Of those, how many a killed thread may not have reached.
    start: int  # On the time axis.
    end: int
    guessed_frames: int
    gaps: int
    exact_stacks: bool  # Every thread had its stack pointer recorded.
    processes: tuple[Process, ...]
    hottest: tuple[FunctionCost, ...]
    spaces: dict[str, int] = field(default_factory=dict)  # Instructions: "user", "kernel", ...
    context_switches: int = 0  # Of a machine's kernel.
    unbounded_instructions: int = 0  # In a program's code whose functions can't be told apart.
    unseen_joins: int = 0  # How often code with no names may have joined a thread.
    late_copies: bool = False  # Fibres' frames were copied in after the switch to them.


class OverviewBuilder:
    """Gathers threads as they end."""

    def __init__(self, process_table: ProcessTable, engine: Engine) -> None:
        self._table, self._engine, self._ends = process_table, engine, ThreadEnds(engine)
        self._threads: dict[int, dict[int, tuple[int, int]]] = {}  # By process and tid.
        self._start: int | None = None
        self._starters: set[int] = set()  # The outermost functions of all but main threads.
        self._final_stacks = FinalStacks(process_table)

    def collect(self) -> None:
        ends, stacks = self._ends.take()
        for start, _, instructions, ending, *seen in ends.tolist():
            if image := self._table.process_images.get(seen[0]):
                end = ThreadEnd.of(self._table, ending, seen, stacks)
                threads = self._threads.setdefault(image.process, {})
                threads[end.tid] = (image.id, threads.get(end.tid, (0, 0))[1] + instructions)
                self._start = start if self._start is None else min(start, self._start)
                self._final_stacks.add(end)
                if end.tid != end.pid and end.frames:
                    self._starters.add(end.frames[0][FUNCTION])

    def take_final_stacks_of(self, other: "OverviewBuilder") -> None:
        self._final_stacks = other._final_stacks

    def final_stacks(self, fatal_signals: Mapping[int, int]) -> list[dict[str, Any]]:
        return [each._asdict() for each in self._final_stacks.ranked(fatal_signals)]

    def overview(self) -> Overview:
        """The engine must have finished."""
        totals, functions, code = self._engine.totals(), costs(self._engine), self._engine.code
        unbounded = _unbounded(code, self._engine.functions(), len(self._table.process_images))
        return Overview(
            instructions=totals.instructions,
            uncertain_instructions=totals.uncertain_instructions,
            start=self._start or 0,
            end=totals.time,
            guessed_frames=totals.guessed_frames,
            gaps=totals.gaps,
            exact_stacks=not totals.blind_threads,
            processes=tuple(self._processes()),
            hottest=tuple(functions[:HOTTEST]),
            spaces=by_space(functions),
            context_switches=totals.switches,
            unbounded_instructions=unbounded,
            unseen_joins=totals.unawaited_ends * self._has_nameless_threads(),
            late_copies=bool(self._engine.state.found_late_copies),
        )

    def _has_nameless_threads(self) -> bool:
        """Whether any was started by a file in which a join would have no name either."""
        functions = self._engine.code.functions
        modules = {functions[each].module for each in self._starters}
        named = (e.module for e in functions if (e.name or "").endswith(THREAD_STARTS))
        return bool(modules and modules.difference(named))

    def _processes(self) -> Iterator[Process]:
        latest = self._table.latest_process_images()
        for process, threads in sorted(self._threads.items()):
            image = latest[process]
            listed = tuple(
                Thread(tid, self._table.thread_name(where, tid), instructions)
                for tid, (where, instructions) in sorted(threads.items())
            )
            yield Process(
                image.pid, image.parent, self._table.command(image.id), image.arch, listed
            )


def _unbounded(code: Code, functions: Rows, process_images: int) -> int:
    """Count the instructions of code with no known ends, but for what every run has: a compiler's
    glue, a guest's busybox, and a C library that is cut into functions by its calls."""
    ran = (each for each in code.unbounded() if functions["self"][each] > GLUE * process_images)
    counted = [n for n in ran if not _is_everywhere(code.modules[code.functions[n].module])]
    return int(functions["self"][counted].sum())


def _is_everywhere(module: Module) -> bool:
    is_cut = bool(module.path and arch.by_name(module.arch).symbols.transfers)
    return module.name == "busybox" or (is_cut and is_runtime(module))


def build_overview(reader: RecordingReader, progress: Progress | None) -> OverviewBuilder:
    playback = Playback(reader)
    builder = OverviewBuilder(reader.process_table, playback.engine)
    for _ in playback.batches(progress):
        builder.collect()
    return builder
