"""Reads a kernel's files once, and derives everything that is kept about them."""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path

from emutrace.base.compression import MAX_SIZE
from emutrace.base.errors import EmutraceError
from emutrace.base.intervals import IntervalMap
from emutrace.symbols.elf import Elf
from emutrace.symbols.kernel import landmarks
from emutrace.symbols.kernel.btf import btf_types
from emutrace.symbols.kernel.dwarf_types import dwarf_types
from emutrace.symbols.kernel.formats import KernelImage, unwrap
from emutrace.symbols.kernel.functions import FEATURE_TESTS, FunctionTable
from emutrace.symbols.kernel.kallsyms import kallsyms_in
from emutrace.symbols.kernel.layouts import STRUCT, LayoutTable, TypeLayout, TypeMember, Types
from emutrace.symbols.kernel.memory import KernelMemory, flattened, linked
from emutrace.symbols.kernel.symbols import NameIndex, Symbol, symbols_of
from emutrace.symbols.kernel.variables import (
    MODULE_WORKER,
    exported_symbols,
    module_list_candidates,
)
from emutrace.symbols.open_file import OpenFile

CODE_MARKERS = (
    (b"_sinittext", b"_einittext"),
    (b"__exittext_begin", b"__exittext_end"),
    (b"__idmap_text_start", b"__idmap_text_end"),
    (b"__entry_tramp_text_start", b"__entry_tramp_text_end"),
)
CODE_SECTIONS = (b".text", b".head.text", b".init.text", b".exit.text", FEATURE_TESTS)
TRAMPOLINES = b"__entry_tramp_text_start", b"__entry_tramp_text_end"
FIRST_TASK_NAME = b"swapper".ljust(16, b"\0")
MAX_TASK_SIZE = 1 << 14

AddressOf = Callable[[bytes], int | None]


@dataclass(frozen=True)
class KernelFacts:
    machine: int
    release: str | None
    build_id: str | None
    text: tuple[int, int]
    code: list[tuple[int, int]]  # The parts whose bytes are kept.
    module_lists: list[int]
    has_symbols: bool
    has_types: bool
    has_dwarf: bool
    is_bootable: bool
    boot_copy_size: int  # Zero if the file itself boots.

    def pack(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def unpack(cls, packed: bytes) -> "KernelFacts":
        return cls(**json.loads(packed))


@dataclass(frozen=True)
class KernelTables:
    packed: dict[str, list[bytes]]
    code: bytes
    boot_copy: bytes


def unreadable(path: Path, error: OSError) -> EmutraceError:
    cause = error.strerror or "it is no regular file"
    return EmutraceError(f"cannot read {path} ({cause}): give the path of a kernel's file")


def read_tables(image: Path, vmlinux: Path | None) -> KernelTables:
    with ExitStack() as files:
        kernel = unwrap(_opened(image, files), image)
        memory, elf = kernel.memory, kernel.elf
        if vmlinux:
            elf, memory = _matching_vmlinux(vmlinux, image, kernel, files)
        symbols = symbols_of(elf) or kallsyms_in(memory)
        has_variables = any(symbol.name == b"init_task" for symbol in symbols)
        names = NameIndex.pack(symbols if has_variables else symbols + exported_symbols(memory))
        address_of = NameIndex(names).address_of
        types = btf_types(memory.data) or (dwarf_types(elf) if elf else None)
        build_id = kernel.build_id or (elf.build_id if elf else None)

    code = _code_ranges(memory, elf, address_of)
    code = code or [range(memory.base, memory.base + kernel.claimed_size)]
    if elf and symbols and (tests := elf.section(FEATURE_TESTS)):
        symbols.append(Symbol(FEATURE_TESTS, tests.address))
    kept = _fixed_code(code, memory, address_of)
    modules, worker = address_of(b"modules"), address_of(MODULE_WORKER)
    facts = KernelFacts(
        machine=kernel.machine,
        release=kernel.release,
        build_id=build_id,
        text=(code[0].start, code[-1].stop),
        code=[(part.start, part.stop) for part in kept],
        module_lists=[modules] if modules else module_list_candidates(memory, worker),
        has_symbols=bool(symbols),
        has_types=types is not None,
        has_dwarf=bool(elf and elf.path and elf.debug_section("info")),
        is_bootable=kernel.is_bootable,
        boot_copy_size=len(kernel.boot_copy or b""),
    )
    tables = {
        "facts": [facts.pack(), landmarks.vdso_in(memory.data, kernel.machine)],
        "names": names,
        "functions": FunctionTable.pack(symbols, code),
        "layouts": LayoutTable.pack(types or _types_from_first_task(memory, address_of)),
    }
    code_bytes = b"".join(memory.read(part.start, len(part)) for part in kept)
    return KernelTables(tables, code_bytes, kernel.boot_copy or b"")


def _opened(path: Path, files: ExitStack) -> Elf | bytes:
    if elf := Elf.open(path):
        return files.enter_context(elf)
    try:
        with closing(OpenFile(path)) as file:
            return file.read(0, MAX_SIZE)
    except OSError as error:
        raise unreadable(path, error) from None


def _matching_vmlinux(
    path: Path, image: Path, kernel: KernelImage, files: ExitStack
) -> tuple[Elf, KernelMemory]:
    """The file, and the kernel's bytes: from it, only if the image gave none."""
    elf = _opened(path, files)
    if not isinstance(elf, Elf):
        raise EmutraceError(f"{path} is no ELF file: give the vmlinux at the top of the build tree")
    memory, is_same = kernel.memory, elf.machine == kernel.machine
    if memory.data and kernel.build_id and elf.build_id:
        is_same &= kernel.build_id == elf.build_id
    elif memory.data:
        is_same &= landmarks.banners_in(memory.data) == landmarks.banners_in(flattened(elf).data)
    else:
        flat = flattened(elf)
        memory = linked(flat.data, kernel.machine, flat.base)
        is_same &= kernel.release == landmarks.release_in(memory.data)
    if not is_same:
        raise EmutraceError(
            f"{path} is not from the same build as {image}: give the matching vmlinux, or none"
        )
    return elf, memory


def _code_ranges(memory: KernelMemory, elf: Elf | None, address_of: AddressOf) -> list[range]:
    """Neither a symbol's type nor a section's flags will do: data is at times marked as code."""
    bounds = [(address_of(start), address_of(end)) for start, end in CODE_MARKERS]
    bounds.append((memory.base, address_of(b"_etext")))
    for section in elf.sections if elf else ():
        if section.name in CODE_SECTIONS:
            bounds.append((section.address, section.address + section.size))
    low, high = memory.extent.start, memory.extent.stop
    code = IntervalMap((max(a, low), min(b, high), True) for a, b in bounds if a and b)
    return [range(a, b) for a, b, _ in code.within()] or [*filter(None, [memory.extent])]


def _fixed_code(code: list[range], memory: KernelMemory, address_of: AddressOf) -> list[range]:
    """The code that tells the slide. Arm's entry trampolines run at an address of their own."""
    fixed = IntervalMap((part.start, part.stop, True) for part in code if memory.data)
    start, end = (address_of(name) or 0 for name in TRAMPOLINES)
    fixed.put(start, end, None)
    return [range(a, b) for a, b, _ in fixed.within()]


def _types_from_first_task(memory: KernelMemory, address_of: AddressOf) -> Types:
    task = address_of(b"init_task")
    offset = memory.read(task, MAX_TASK_SIZE).find(FIRST_TASK_NAME) if task else -1
    if offset < 0:
        return Types({}, {})
    name = TypeMember(b"comm", offset, len(FIRST_TASK_NAME))
    return Types({0: TypeLayout(0, [name])}, {STRUCT + b"task_struct": 0})
