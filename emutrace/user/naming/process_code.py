"""Says whose code each block of a process is. Nearly all are plainly those of a mapped file."""

from array import array
from collections.abc import Callable, Iterable
from operator import ne
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from emutrace.arch import Arch
from emutrace.base import c
from emutrace.base.c import RecordKind
from emutrace.base.intervals import IntervalMap
from emutrace.capture.block_table import BlockTable, Translation
from emutrace.capture.drain import Drain
from emutrace.capture.modules import Modules, OpenModule
from emutrace.format.generated import CodeHistory
from emutrace.format.processes import ProcessTable
from emutrace.user.naming.held_files import HeldFile, HeldFiles, Mapping
from emutrace.user.naming.mapped_modules import FilePart, MappedModules

if TYPE_CHECKING:
    from emutrace.user.naming.generated_code import GeneratedCode, JitProcesses


class CodeOrigins:
    """What all processes of a run share."""

    def __init__(
        self,
        drain: Drain,
        block_table: BlockTable,
        modules: Modules,
        on_host: Callable[[str], Path],
    ) -> None:
        self._drain, self._modules, self._on_host = drain, modules, on_host
        self.block_table = block_table
        self.files = HeldFiles(drain)
        self.mapped = MappedModules(modules, on_host)
        self._jit_processes: JitProcesses | None = None

    @property
    def jit_processes(self) -> "JitProcesses":
        from emutrace.user.naming.generated_code import JitProcesses  # Few programs need it.

        parts = (self._drain, self.block_table, self._modules, self.files, self._on_host)
        self._jit_processes = self._jit_processes or JitProcesses(*parts)
        return self._jit_processes

    def release_all_but(self, processes: Iterable["ProcessCode"]) -> None:
        if going := self.files.to_release(file for each in processes for file in each.files):
            self.mapped.release(going)
            self.files.release(going)

    def name_generated_code(self, process_table: ProcessTable) -> list[CodeHistory]:
        return self._jit_processes.name_all(process_table) if self._jit_processes else []

    def close(self) -> None:
        if self._jit_processes:
            self._jit_processes.close()
        self.files.release(list(self.files.all))


class _ModuleRange(NamedTuple):
    """Addresses at which one module is mapped."""

    addresses: range
    mapping: Mapping
    module: OpenModule
    base: int  # Of the module, which may lie further into the file.


class ProcessCode:
    def __init__(
        self, shared: CodeOrigins, arch: Arch, sysroot: Path | None, process_image: int
    ) -> None:
        self._shared, self._arch, self._sysroot = shared, arch, sysroot
        self.ids = array("I")  # The recording's, by the plugin's.
        self.history = CodeHistory(process_image, 0)
        self._ancestors: list[CodeHistory] = []
        self._space = IntervalMap[Mapping]()
        self._recent: _ModuleRange | None = None
        self._generated: GeneratedCode | None = None

    def fork(self, process_image: int) -> "ProcessCode":
        child = ProcessCode(self._shared, self._arch, self._sysroot, process_image)
        child.ids, child._space = self.ids[:], self._space.copy()
        child.history = CodeHistory(
            process_image, 0, self.history.process_image, self._shared.block_table.block_count
        )
        child._ancestors = [self.history, *self._ancestors]
        if self._generated:
            child._generated_code().inherit(self._generated)
        return child

    @property
    def files(self) -> Iterable[HeldFile]:
        return (each.file for _, _, each in self._space.within())

    def on_block(self, block: Translation) -> None:
        address, count, _, raw = block
        plain = self._recent
        if not plain or address not in plain.addresses or not plain.module.image:
            plain = self._recent = self._plain_at(address)
        if plain:
            _, (file, start), module, base = plain
            code = raw[count : count + sum(raw[:count])]
            if file.has(address - start, code) or _is_patched(file, address - start, code, count):
                return self.ids.append(
                    self._shared.block_table.block_id(self._arch, module, base, block)
                )
        self.ids.append(
            self._generated_code().block_id(block, self._space.at(address), self._part_at)
        )

    def on_note(self, kind: int, detail: int, payload: bytes) -> None:
        self._recent = None
        if kind != RecordKind.MAP:
            return self._generated_code().on_note(kind, detail, payload)
        note = c.MapNote.unpack(payload)
        start, end, offset = note.start, note.end, note.file_offset
        if detail == c.MAP_MOVED:
            old = self._space.at(offset)
            mapping = old and old._replace(base=old.base + start - offset)
        else:
            file = self._shared.files.by_key.get(note.key)
            mapping = Mapping(file, start - offset) if file else None
        self._space.put(start, end, mapping)
        if self._generated:
            self._generated.leave_page()

    def close(self) -> None:
        if self._generated:
            self._generated.close()

    def _plain_at(self, address: int) -> _ModuleRange | None:
        start, end, mapping = self._space.around(address)
        if not mapping or (self._generated and self._generated.page_at(address)):
            return None
        part = self._part_at(mapping.file, address - mapping.base)
        base = mapping.base + part.origin
        addresses = range(max(start, base), min(end, mapping.base + part.end))
        return _ModuleRange(addresses, mapping, part.module, base) if part.module.image else None

    def _part_at(self, file: HeldFile, offset: int) -> FilePart:
        return self._shared.mapped.part_at(file, offset, self._arch, self._sysroot)

    def _generated_code(self) -> "GeneratedCode":
        if not self._generated:
            shared = self._shared.jit_processes
            self._generated = shared.begin(self._arch, self.history, self._ancestors)
        return self._generated


def _is_patched(file: HeldFile, offset: int, code: bytes, instructions: int) -> bool:
    """As through /proc/self/mem. And s390x's `execute` runs one instruction in another's place."""
    return instructions == 1 or 4 * sum(map(ne, code, file.read(offset, len(code)))) <= len(code)
