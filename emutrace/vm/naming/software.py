"""Says whose code each block of a machine is: the kernel's, a module's, a program's or firmware."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path

from emutrace import symbols, syscalls
from emutrace.arch import KERNEL_HALF, Arch
from emutrace.base import c
from emutrace.base.c import NAMED_SYSCALLS
from emutrace.base.intervals import PAGE
from emutrace.capture.block_table import Translation
from emutrace.capture.modules import OpenModule
from emutrace.capture.session import Session
from emutrace.format.code import STAND_IN_NAMES, FunctionRecord, Module
from emutrace.symbols.elf import is_elf_for
from emutrace.symbols.kernel import Kernel, LoadedModule, ModuleFinder
from emutrace.syscalls.tables import narrow_of
from emutrace.vm.naming import hooks
from emutrace.vm.naming.known_files import FilePage, FileSet, KnownFiles
from emutrace.vm.naming.moved_code import Firmware, MovedRange

MOST_ATTEMPTS = 2000  # Blocks in which to recognize the kernel, before we take it for another.
RECENT_PROCESS_IMAGES = 64

ModuleBase = tuple[OpenModule, int]  # With its base, as in a Mapping.


class _Trampoline:
    name = "[trampoline]"

    def function_at(self, address: int) -> tuple[symbols.FunctionSymbol, int]:
        return symbols.FunctionSymbol(self.name, 0, stub=True), 2**64


TRAMPOLINE = _Trampoline()


@dataclass(frozen=True)
class Software:
    """What we know a machine to run."""

    kernel: Kernel | None
    programs: Sequence[FileSet] = ()  # Recognized by their bytes, wherever they are mapped.
    firmware: Sequence[Firmware] = ()  # Files that load or move themselves.
    sysroot: Path | None = None


class Naming:
    def __init__(self, session: Session, arch: Arch, software: Software) -> None:
        assert arch.machine
        self._session, self._arch, self._machine = session, arch, arch.machine
        self._software, self._kernel = software, software.kernel
        self._files = KnownFiles(software.programs, self._kernel.vdso() if self._kernel else None)
        self._table = session.drain.system.kernel
        self._core: ModuleBase | None = None
        self._modules: ModuleFinder | None = None
        self._attempts = 0
        self._pages: dict[int, ModuleBase] = {}
        self._file_pages: dict[int, list[FilePage]] = {}
        self._copies: dict[
            int, list[tuple[Firmware, MovedRange]]
        ] = {}  # By each page that we have seen.
        self._last_seen: dict[Path, int] = {}  # When a page that no other file has last ran.
        self._translations: list[tuple[ModuleBase, Translation]] = []
        self._unnamed = cache(self._add_unnamed)
        self._loaded = cache(self._add_loaded)
        self._file = cache(self._add_file)
        self.ids = array("I")  # The recording's, by the plugin's.
        self.losses = list(hooks.losses(self._kernel, arch.machine)) if self._kernel else []
        if self._kernel and hooks.can_follow_tasks(self._kernel, arch.machine):
            self._table.state = c.KernelState.AWAITED
        self._add_stand_ins()

    @property
    def has_kernel(self) -> bool:
        return self._core is not None

    @property
    def has_given_up(self) -> bool:
        return self._attempts >= MOST_ATTEMPTS

    def on_block(self, block: Translation) -> None:
        self._add(self._place_of(block), block)

    def on_alias(self, first_id: int, page: int) -> None:
        (module, base), first = self._translations[first_id]
        block = first._replace(address=page + first.address % PAGE)
        if max(block.address, first.address) >= KERNEL_HALF:
            self.on_block(block)
        else:  # What we last heard of that page may be of another process.
            self._add((module, base + block.address - first.address if module.image else 0), block)

    def on_page(self, address: int, content: bytes) -> None:
        found = self._file_pages[address] = self._files.find(content)
        if len(found) == 1:
            self._last_seen[found[0].path] = len(self.ids)
        firmware = () if found else self._software.firmware
        self._copies[address] = [
            (each, copy) for each in firmware for copy in each.copies_in(address, content)
        ]

    def on_question(self, address: int, code: bytes) -> None:
        """The vCPU waits, and reads memory for us."""
        page = address - address % PAGE
        if self._modules is None:
            self._seek_kernel(address, code)
        elif loaded := self._modules.at(address, self._session.drain.read_guest):
            self._pages[page] = (self._loaded(loaded), 0)
        elif self._is_trampoline(page):
            self._pages[page] = (self._loaded(TRAMPOLINE), 0)
        else:
            self._pages.pop(page, None)

    def _is_trampoline(self, page: int) -> bool:
        pattern = self._machine.trampoline
        content = pattern and self._session.drain.read_guest(page, PAGE)
        return bool(pattern and content and re.search(pattern, content))

    def _seek_kernel(self, address: int, code: bytes) -> None:
        kernel, session = self._kernel, self._session
        if kernel is None:
            raise ValueError("we asked for no questions")
        slide = kernel.slide_of(address, code)
        if slide is None:
            self._attempts += 1
            if self.has_given_up:
                self._table.state = c.KernelState.NONE
            return
        slide = (slide + KERNEL_HALF) % 2**64 - KERNEL_HALF
        module = Module("vmlinux", None, kernel.build_id, self._arch.name, "kernel")
        self._core = (session.modules.add(module, kernel, kernel), slide)
        self._modules = ModuleFinder(kernel, slide % 2**64)
        session.process_table.describe_machine(
            release=kernel.release or "unknown",
            probes=hooks.describe_kernel(kernel, self._machine, slide, self._table),
            io_uring_operations=kernel.enumerators("io_uring_op"),
        )

    def _add(self, place: ModuleBase, block: Translation) -> None:
        arch, plain = self._arch_of(block), block.instruction_set & ~c.BLOCK_IS_NARROW
        if plain and self._session.code.modules[place[0].id].arch != arch.name:
            place = self._unnamed("[firmware]", "firmware", arch), 0  # It has no such set.
        self._translations.append((place, block))
        block = block if arch is self._arch else block._replace(instruction_set=plain)
        self.ids.append(self._session.block_table.block_id(arch, *place, block))

    def _arch_of(self, block: Translation) -> Arch:
        return narrow_of(self._arch) if block.instruction_set & c.BLOCK_IS_NARROW else self._arch

    def _place_of(self, block: Translation) -> ModuleBase:
        address = block.address
        if self._core and self._table.text_start <= address < self._table.text_end:
            return self._core
        page = address - address % PAGE
        if place := self._pages.get(page) or self._in_file(page) or self._in_firmware(page, block):
            return place
        if address >= KERNEL_HALF:
            return self._unnamed("[kernel]", "kernel" if self._core else "firmware"), 0
        if not self._core or address in self._machine.firmware:
            return self._unnamed("[firmware]", "firmware"), 0
        return self._unnamed("[anonymous]", "user", self._arch_of(block)), 0

    def _in_file(self, page: int) -> ModuleBase | None:
        if not (found := self._file_pages.get(page)):
            return None
        best = max(found, key=self._likelihood) if len(found) > 1 else found[0]
        return self._file(best.path), page - best.offset

    def _likelihood(self, candidate: FilePage) -> tuple[int, int]:
        """Among files with the same page: the program started last, or the file seen last."""
        process_images = islice(
            reversed(self._session.process_table.process_images.values()), RECENT_PROCESS_IMAGES
        )
        started = (
            s.id
            for s in process_images
            if s.command and Path(s.command[0]).name == candidate.path.name
        )
        return next(started, 0), self._last_seen.get(candidate.path, -1)

    def _in_firmware(self, page: int, block: Translation) -> ModuleBase | None:
        address, copies = block.address, self._copies.get(page, ())
        code = block.raw[block.instructions :][: sum(block.raw[: block.instructions])]
        has_page = page in self._copies
        unmoved = (
            (each, 0) for each in self._software.firmware if each.holds(address, code, has_page)
        )
        moved = ((each, copy.shift) for each, copy in copies if address in copy.addresses)
        for firmware, shift in chain(unmoved, moved):
            if (base := firmware.base(address, shift)) is not None:
                return self._file(firmware.path), base
        return None

    def _add_file(self, path: Path) -> OpenModule:
        space = "user" if self._core else "firmware"
        # A 32-bit boot loader runs in the modes of the machine's own architecture.
        is_narrow = self._core and is_elf_for(path, narrow_of(self._arch))
        arch = narrow_of(self._arch) if is_narrow else self._arch
        return self._session.modules.file(str(path), arch, self._software.sysroot, space)

    def _add_unnamed(self, name: str, space: str, arch: Arch | None = None) -> OpenModule:
        return self._session.modules.add(
            Module(name, None, None, (arch or self._arch).name, space), None, None
        )

    def _add_loaded(self, loaded: LoadedModule | _Trampoline) -> OpenModule:
        name = loaded.name if loaded is TRAMPOLINE else f"{loaded.name}.ko"
        module = Module(name, None, None, self._arch.name, "kernel")
        return self._session.modules.add(module, loaded, None)

    def _add_stand_ins(self) -> None:
        module = self._unnamed("", "kernel").id
        calls = (f"sys_{syscalls.name(self._arch, number)}" for number in range(NAMED_SYSCALLS))
        names = (*STAND_IN_NAMES, *calls, "sys_unknown")
        self._session.code.functions += (FunctionRecord(module, *each) for each in enumerate(names))
        self._session.process_table.describe_machine()
