"""Says whose code each block of a process is: a mapped file's, or a JIT's."""

import copy
import os
from array import array
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from emutrace import symbols, wire
from emutrace.analysis.jit_names import owners_of_blocks
from emutrace.analysis.jit_renaming import JitSources, rename_blocks
from emutrace.arch import Arch
from emutrace.record.drain import Drain
from emutrace.store.generated import Change, History
from emutrace.store.roster import Roster
from emutrace.symbols.perf_map import JitFunction
from emutrace.tracing.address_space import AddressSpace
from emutrace.tracing.code_pages import PAGE, CodePage, Mapping
from emutrace.tracing.codebook import Codebook, Translation
from emutrace.tracing.held_files import HeldFile, HeldFiles, link_of, read_file_note
from emutrace.tracing.jit_files import JitFiles
from emutrace.tracing.mapped_modules import MappedModules, Part
from emutrace.tracing.modules import Modules, OpenModule
from emutrace.wire import FileNote, JitStep, Kind

if TYPE_CHECKING:
    from emutrace.tracing.code_index import CodeIndex


class CodeOrigins:
    """What all processes of a run share."""

    def __init__(
        self, drain: Drain, codebook: Codebook, modules: Modules, on_host: Callable[[str], Path]
    ) -> None:
        self.drain, self.codebook, self.modules, self.on_host = drain, codebook, modules, on_host
        self.files = HeldFiles(drain)
        self.mapped = MappedModules(modules, on_host)
        self.generators: dict[int, tuple[History, JitFiles]] = {}  # By scope.
        self._index: CodeIndex | None = None

    def candidates(self, data: bytes) -> Iterable[tuple[HeldFile, int, list[int]]]:
        from emutrace.tracing.code_index import CodeIndex  # Most programs never need it.

        self._index = self._index or CodeIndex()
        self._index.update(self.files.all)
        return self._index.candidates(data)

    def release_all_but(self, processes: Iterable["ProcessCode"]) -> None:
        if going := self.files.to_release(file for each in processes for file in each.files):
            self.mapped.release(going)
            self.files.release(going)
            self._index = None

    def close(self) -> None:
        for _, jit in self.generators.values():
            jit.close()
        self.files.release(list(self.files.all))

    def name_generated_code(self, roster: Roster) -> list[History]:
        """Give each block its name by all that is known now. A map at a process's path counts
        only for the last scope that had its pid."""
        histories, code = (
            [self.generators[each][0] for each in sorted(self.generators)],
            self.modules.code,
        )
        last_scopes = set({each.pid: each.id for each in roster.scopes.values()}.values())
        names = {
            scope: jit.all_names(history.pid if scope in last_scopes else None)
            for scope, (history, jit) in self.generators.items()
        }
        if any(names.values()):
            owners = owners_of_blocks(code, histories, names)
            rename_blocks(code, owners)
            for module, sources in JitSources.by_module(code, owners).items():
                self.modules.give_sources(module, sources)
        return histories


class ProcessCode:
    def __init__(self, shared: CodeOrigins, arch: Arch, sysroot: Path | None, scope: int) -> None:
        self._shared, self._arch, self._sysroot = shared, arch, sysroot
        self.ids = array("I")  # The recording's, by the plugin's.
        self.history, self._jit = History(scope, 0), JitFiles(shared.on_host, None)
        self._line_of_descent = [(self.history, self._jit)]
        self._space = AddressSpace[Mapping]()
        self._pages: dict[int, CodePage] = {}
        self._page: CodePage | None = None  # The last that a block outside plain pages was in.
        self._generated: dict[tuple[object, ...], int] = {}

    def fork(self, scope: int) -> "ProcessCode":
        child = ProcessCode(self._shared, self._arch, self._sysroot, scope)
        child.ids, child._space = self.ids[:], AddressSpace(self._space)
        child._pages = {address: copy.copy(page) for address, page in self._pages.items()}
        child._jit = JitFiles(self._shared.on_host, self._jit)
        child.history = History(scope, 0, self.history.scope, self._now)
        child._line_of_descent = [(child.history, child._jit), *self._line_of_descent]
        return child

    @property
    def files(self) -> Iterable[HeldFile]:
        return (each.file for each in self._space)

    def on_block(self, block: Translation) -> None:
        address, count, _, raw = block
        home, page = self._space.at(address), self._page
        size = sum(raw[:count])
        if page and address - address % PAGE == page.address:
            match = page.match_for(range(address, address + size), home, self)
            self._add(block, match and match.mapping, bool(match and match.is_certain))
        elif home and home.file.has(address - home.base, raw[count : count + size]):
            self._add(block, home, is_certain=True)
        else:
            self._add(block, None, is_certain=False)

    def on_note(self, kind: int, detail: int, payload: bytes) -> None:
        if kind == Kind.MAP:
            self._on_map(detail, *wire.MAP_NOTE.unpack(payload)[1:])
        elif kind == Kind.PAGE:
            _, address = wire.PAGE_NOTE.unpack_from(payload)
            self._on_page(address, payload[wire.PAGE_NOTE.size :])
        elif detail == JitStep.BLOCK:
            _, address, host_ns, map_size = wire.JIT_NOTE.unpack(payload)
            self._page = self._pages[address - address % PAGE]
            self._jit.on_block(host_ns, map_size, self._now)
        else:
            self._on_jit_file(detail, *read_file_note(payload))

    def close(self) -> None:
        self._jit.close()

    @property
    def _now(self) -> int:
        return self._shared.codebook.block_count

    def _on_map(self, detail: int, start: int, end: int, offset: int, key: int) -> None:
        if detail == wire.MAP_MOVED:
            old = self._space.at(offset)
            mapping = old and old._replace(base=old.base + start - offset)
        else:
            file = self._shared.files.by_key.get(key)
            mapping = Mapping(file, start - offset) if file else None
        self._space.put(start, end, mapping)
        self._page = None

    def _on_page(self, address: int, data: bytes) -> None:
        if len(data) != PAGE + 2 * wire.PAGE_MARGIN:
            raise ValueError("no page is so long")
        if address not in self._pages:
            self._pages[address] = CodePage(address, data)
        elif changed := self._pages[address].change_to(data):
            self.history.changes.append(Change.in_page(self._now, address, changed))

    def _on_jit_file(self, step: int, note: FileNote, told: bytes) -> None:
        self._begin_history()
        if step == JitStep.DUMP:
            self._jit.on_dump(link_of(note), os.fsdecode(told.partition(b"\0")[0]), note.inode)
        else:
            is_stale = step == JitStep.STALE_MAP
            self._jit.on_map(self.history.pid, note.tid, note.inode, self._now, is_stale)
        self._shared.drain.reply(note.slot, wire.Reply.DONE)

    def _begin_history(self) -> None:
        """Most processes never need one. An ancestor may yet name the code of one that does."""
        for history, jit in self._line_of_descent:
            if history.scope in self._shared.generators:
                break
            self._shared.generators[history.scope] = (history, jit)

    def candidates(self, data: bytes) -> Iterable[tuple[HeldFile, int, list[int]]]:
        return self._shared.candidates(data)

    def part_at(self, file: HeldFile, offset: int) -> Part:
        return self._shared.mapped.part_at(file, offset, self._arch, self._sysroot)

    def _add(self, block: Translation, mapping: Mapping | None, is_certain: bool) -> None:
        shared, module, base = self._shared, None, 0
        if mapping:
            origin, _, module, _ = self.part_at(mapping.file, block.address - mapping.base)
            base = mapping.base + origin
            if is_certain and module.image:
                return self.ids.append(shared.codebook.block_id(self._arch, module, base, block))
        owner = self._jit.latest.at(block.address)
        if owner or not module:
            module, base = shared.modules.anonymous(self._arch), 0
        # Equal bytes may be another function's, so they keep their id only while nothing says so.
        rewrites = self._now if self._jit.has_dump else self._page and self._page.rewrites
        key = (block, module.id, base, owner, rewrites)
        if key not in self._generated:
            if owner:
                module = OpenModule(module.id, names=_OneFunction(owner))
            new = shared.codebook.add_block(self._arch, module, base, block)
            self._generated[key] = new
            self.history.blocks.append(new)
            self._begin_history()
        self.ids.append(self._generated[key])


class _OneFunction:
    def __init__(self, owner: JitFunction) -> None:
        self._function = symbols.Function(owner.name, owner.start, original=0)  # One by its name.

    def function_at(self, address: int) -> tuple[symbols.Function, int]:
        return self._function, 2**64
