"""Who ran: the programs of each process, and the names of threads."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from emutrace import arch
from emutrace.base import c
from emutrace.base.limits import MOST_PROCESS_IMAGES
from emutrace.format.facts import ArchName
from emutrace.format.shapes import ProcessImageId, Word


@dataclass(frozen=True)
class ProcessImage:
    """One process between two execs."""

    id: ProcessImageId
    pid: Word
    process: ProcessImageId  # The id of the process's first process image; pids may be reused.
    parent: Word | None  # The pid of the process that forked it.
    command: tuple[str, ...]  # Empty for a kernel's own tasks, and those older than the trace.
    arch: ArchName


@dataclass(frozen=True)
class Probe:
    """A kernel function whose calls are events."""

    kind: str  # "irq", "softirq" or "io_uring".
    name: str | None = None  # Unless its values hold one.
    number: Word = 0


@dataclass(frozen=True)
class MachineFacts:
    release: str | None = None  # Of its Linux, if one was recognized.
    probes: dict[int, Probe] = field(default_factory=dict)  # By hook.
    io_uring_operations: dict[int, str] = field(default_factory=dict)
    program: int | None = None  # The first process image of the process that `vm` was asked to run.


@dataclass(frozen=True)
class Note:
    """One change to a process table."""

    process_image: ProcessImage | None = None
    thread: tuple[Word, Word, str] | None = None  # A process image, a tid and a name.
    machine: MachineFacts | None = None


def check_process_image(process_image: int) -> None:
    """Some tables have a row for each id up to the highest."""
    if process_image >= MOST_PROCESS_IMAGES:
        raise ValueError("no such process image was given out")


class _ProcessImages(dict[int, ProcessImage]):
    def __missing__(self, process_image: int) -> ProcessImage:
        """Events may name one whose note was lost. What it ran is still worth showing."""
        guest = next((known.arch for known in self.values()), arch.ALL[0].name)
        return ProcessImage(process_image, 0, process_image, None, (), guest)


@dataclass
class ProcessTable:
    process_images: dict[int, ProcessImage] = field(default_factory=_ProcessImages)
    thread_names: dict[tuple[int, int], str] = field(default_factory=dict)
    machine: MachineFacts | None = None  # None in user mode.
    # By process image: the address whose use killed it. Only the final stacks store these.
    fault_addresses: dict[int, int] = field(default_factory=dict)
    unsaved: list[dict[str, Any]] = field(default_factory=list)
    hide: Callable[[str], str] = str  # Takes secrets out of a command's words.

    def add_process_image(self, process_image: ProcessImage) -> None:
        check_process_image(process_image.id)
        process_image = replace(process_image, command=tuple(map(self.hide, process_image.command)))
        self.process_images[process_image.id] = process_image
        self.unsaved.append({"process_image": asdict(process_image)})

    def name_thread(self, process_image: int, tid: int, name: str) -> None:
        if self.thread_names.get((process_image, tid)) != name:
            self.thread_names[process_image, tid] = name
            self.unsaved.append({"thread": [process_image, tid, name]})

    def note_fault(self, payload: bytes) -> None:
        note, address = c.Note.split(payload)
        self.fault_addresses[note.process_image] = int.from_bytes(address[:8], "little")

    def describe_machine(self, **facts: Any) -> None:
        self.machine = replace(self.machine or MachineFacts(), **facts)
        self.unsaved.append({"machine": asdict(self.machine)})

    def load(self, notes: list[Note]) -> None:
        for note in notes:
            if note.process_image:
                self.process_images[note.process_image.id] = note.process_image
            if note.thread:
                self.thread_names[note.thread[:2]] = note.thread[2]
            self.machine = note.machine or self.machine

    def thread_name(self, process_image: int, tid: int) -> str:
        """Give the name that the thread chose, or else its program's."""
        return self.thread_names.get((process_image, tid)) or self.program_name(process_image)

    def program_name(self, process_image: int) -> str:
        name = self.command(process_image)[0]
        return PurePosixPath(name).name if self.process_images[process_image].command else name

    def command(self, process_image: int) -> tuple[str, ...]:
        known = self.process_images[process_image]
        return known.command or (self.thread_names.get((known.id, known.pid), f"task {known.pid}"),)

    def latest_process_images(self) -> dict[int, ProcessImage]:
        """Give the last program of each process."""
        return _ProcessImages({each.process: each for each in self.process_images.values()})
