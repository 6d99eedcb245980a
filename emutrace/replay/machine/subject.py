"""The program that gdb is about, among all that a machine ran."""

from collections.abc import Iterator
from pathlib import Path

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.analysis.stacks import CRASH_SIGNALS
from emutrace.base.c import Ending
from emutrace.base.errors import EmutraceError
from emutrace.replay.gdb.launch import SymbolFile
from emutrace.replay.machine.tasks import Tasks
from emutrace.symbols import elf

OUR_SHELL = "busybox"


class Subject:
    """One process between two execs. Its times are those of instructions in user mode."""

    def __init__(self, run: RecordedRun, tasks: Tasks, at: int | None, pid: int | None) -> None:
        self._reader, self._tasks = run.reader, tasks
        images, machine = run.reader.process_table.process_images, run.reader.process_table.machine
        crashes = {
            each["process_image"]: each
            for each in run.reader.final_stacks or ()
            if each["ending"] == Ending.BY_SIGNAL
            and each["signal"] in (*CRASH_SIGNALS, run.outcome.signal or 0)
        }
        programs = [each for each in images if machine and images[each].process == machine.program]
        running = [] if at is None else [tasks.at(at).process_image]
        likely = (*running, *crashes, *reversed(programs), *images)
        chosen = [e for e in likely if e in tasks.placements and pid in (None, images[e].pid)]
        if pid is not None and not chosen:
            raise EmutraceError(f"process {pid} ran no program: choose another --pid")
        if at is not None and pid is None and tasks.at(at).in_user and at:
            chosen = running
        own = (each for each in chosen if self._program_of(each) != OUR_SHELL)
        self.image: int = next(own, chosen[0] if chosen else tasks.at(0).process_image)
        self.lifetimes = tasks.lifetimes(self.image)
        whole = self.lifetimes.values() or [range(tasks.end)]
        self.first, self.last = min(e[0] for e in whole), max(e[-1] for e in whole)
        # These never left by themselves, so they are there after their last instruction.
        stacks = run.reader.final_stacks or ()
        self.survivors = {each["tid"] for each in stacks if each["process_image"] == self.image}
        self.crash: int | None = None
        self.signal = 0
        if (crash := crashes.get(self.image)) and crash["tid"] in self.lifetimes:
            self.crash, self.signal = self.lifetimes[crash["tid"]][-1], crash["signal"] or 0
        # Those that have the same program in the same place, such as its forks.
        self.kin = [self.image]
        if pid is None:
            self.kin += (e for e in tasks.placements if self.files(e)[:1] == self.files()[:1])

    def files(self, image: int | None = None) -> list[SymbolFile]:
        """Give the program first."""
        code, found = self._reader.code, []
        for each in self._tasks.placements.get(self.image if image is None else image, ()):
            module = code.modules[code.placements[each].module]
            if module.path and module.space == "user":
                found.append(SymbolFile(Path(module.path), code.placements[each].bias))
        return sorted(found, key=lambda each: ".so" in each.path.name)

    def _program_of(self, image: int) -> str:
        return next((each.path.name for each in self.files(image)), OUR_SHELL)

    def untouched(self, image: int, address: int, size: int, may_be_data: bool) -> bytes:
        """Give what a page of a file will hold once the process touches it."""
        is_fork = self._reader.process_table.process_images[image].process == image
        for path, bias in self.files(image):
            with elf.Elf.require(path) as file:
                for section, offset in _sections_at(file, address - bias):
                    # A child's inherited pages may look absent until it uses them.
                    if not section.flags & elf.SHF_WRITE or (may_be_data and not is_fork):
                        most = min(size, section.size - offset)
                        is_zeros = section.kind == elf.SHT_NOBITS
                        return bytes(most) if is_zeros else file.read(section.offset + offset, most)
        return b""


def _sections_at(file: elf.Elf, address: int) -> Iterator[tuple[elf.Section, int]]:
    for each in file.sections:
        is_there = each.flags & elf.SHF_ALLOC and not each.name.startswith(b".tbss")
        if is_there and 0 <= address - each.address < each.size:
            yield each, address - each.address
