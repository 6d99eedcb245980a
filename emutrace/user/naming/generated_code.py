"""Blocks that are not plainly a file's: patched, copied, or made by a JIT."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from emutrace import symbols
from emutrace.analysis.names.jit_names import owners_of_blocks
from emutrace.analysis.names.jit_renaming import JitSources, rename_blocks
from emutrace.arch import Arch
from emutrace.base import c
from emutrace.base.c import JitStep, RecordKind
from emutrace.base.intervals import PAGE
from emutrace.capture.block_table import BlockTable, Translation
from emutrace.capture.drain import Drain
from emutrace.capture.modules import Modules, OpenModule
from emutrace.format.generated import Change, CodeHistory
from emutrace.format.processes import ProcessTable
from emutrace.symbols.perf_map import JitFunction
from emutrace.user.naming.code_index import CodeIndex
from emutrace.user.naming.code_pages import CodePage, KnownCode, PartAt
from emutrace.user.naming.held_files import HeldFiles, Mapping, link_of, told_path
from emutrace.user.naming.jit_files import JitFiles


class JitProcesses:
    """All processes that have such code, and their ancestors, which may yet name it."""

    def __init__(
        self,
        drain: Drain,
        block_table: BlockTable,
        modules: Modules,
        files: HeldFiles,
        on_host: Callable[[str], Path],
    ) -> None:
        self.drain, self.block_table, self.modules = drain, block_table, modules
        self._on_host = on_host
        self.index = CodeIndex(files.all)
        self._by_process_image: dict[int, tuple[CodeHistory, JitFiles]] = {}

    def begin(
        self, arch: Arch, history: CodeHistory, ancestors: Sequence[CodeHistory]
    ) -> "GeneratedCode":
        for each in (history, *ancestors):
            self._by_process_image.setdefault(each.process_image, (each, JitFiles(self._on_host)))
        return GeneratedCode(self, arch, *self._by_process_image[history.process_image])

    def name_all(self, process_table: ProcessTable) -> list[CodeHistory]:
        """Give each block its name by all that is known now. What is at the path of a process's
        map counts only for the last process image that had its pid."""
        last = set({each.pid: each.id for each in process_table.process_images.values()}.values())
        names = {
            process_image: jit.all_names(history.pid if process_image in last else None)
            for process_image, (history, jit) in self._by_process_image.items()
        }
        histories = [self._by_process_image[each][0] for each in sorted(self._by_process_image)]
        if any(names.values()):
            owners = owners_of_blocks(self.modules.code, histories, names)
            rename_blocks(self.modules.code, owners)
            for module, sources in JitSources.by_module(self.modules.code, owners).items():
                self.modules.give_sources(module, sources)
        return histories

    def close(self) -> None:
        for _, jit in self._by_process_image.values():
            jit.close()


class GeneratedCode:
    """That of one process."""

    def __init__(
        self, shared: JitProcesses, arch: Arch, history: CodeHistory, jit: JitFiles
    ) -> None:
        self._shared, self._arch, self._history, self._jit = shared, arch, history, jit
        self._pages: dict[int, CodePage] = {}
        self._page: CodePage | None = None  # Where the plugin last said that a block would be.
        self._ids: dict[tuple[object, ...], int] = {}

    def inherit(self, parent: "GeneratedCode") -> None:
        self._pages = {address: copy.copy(page) for address, page in parent._pages.items()}
        self._jit.inherit(parent._jit)

    def page_at(self, address: int) -> CodePage | None:
        return self._page if self._page and 0 <= address - self._page.address < PAGE else None

    def leave_page(self) -> None:
        self._page = None

    def on_note(self, kind: int, detail: int, payload: bytes) -> None:
        now = self._shared.block_table.block_count
        if kind == RecordKind.PAGE:
            page, data = c.PageNote.split(payload)
            self._on_page(page.address, data, now)
        elif detail == JitStep.BLOCK:
            block = c.JitNote.unpack(payload)
            self._page = self._pages[block.address - block.address % PAGE]
            self._jit.on_block(block.host_ns, block.map_size, now)
        else:
            note, rest = c.FileNote.split(payload)
            if detail == JitStep.DUMP:
                self._jit.on_dump(link_of(note), told_path(rest), note.inode)
            else:
                is_stale = detail == JitStep.STALE_MAP
                self._jit.on_map(self._history.pid, note.tid, note.inode, now, is_stale)
            self._shared.drain.reply(note.slot, c.Reply.DONE)

    def block_id(self, block: Translation, home: Mapping | None, part_at: PartAt) -> int:
        """`home` is the file that was last mapped where it runs."""
        address, count, _, raw = block
        shared, page, size = self._shared, self.page_at(address), sum(raw[:count])
        match = None
        if page:
            if self._jit.has_map and page.was_written_again(address):
                self._history.changes.append(Change(shared.block_table.block_count, address, "0"))
            known = KnownCode(part_at, shared.index)
            match = page.match_for(range(address, address + size), home, known)
            home = match and match.mapping
        elif home and not home.file.has(address - home.base, raw[count : count + size]):
            home = None
        owner = self._jit.latest.at(address)
        if home and (not owner or (match and match.is_certain)):
            part = part_at(home.file, address - home.base)
            module, base = part.module, home.base + part.origin
            if match and match.is_certain:
                return shared.block_table.block_id(self._arch, module, base, block)
        else:
            module, base = shared.modules.anonymous(self._arch), 0

        # Equal bytes may be another function's, so they keep their id only while nothing says so.
        rewrites = shared.block_table.block_count if self._jit.has_dump else page and page.rewrites
        key = (block, module.id, base, owner and owner[:3], rewrites)
        if key not in self._ids:
            module = OpenModule(module.id, names=_OneFunction(owner)) if owner else module
            self._ids[key] = shared.block_table.add_block(self._arch, module, base, block)
            self._history.blocks.append(self._ids[key])
        return self._ids[key]

    def close(self) -> None:
        self._jit.close()

    def _on_page(self, address: int, data: bytes, now: int) -> None:
        if len(data) != PAGE + 2 * c.PAGE_MARGIN:
            raise ValueError("no page is so long")
        if address not in self._pages:
            self._pages[address] = CodePage(address, data)
        elif changed := self._pages[address].change_to(data):
            self._history.changes.append(Change.in_page(now, address, changed))


@dataclass
class _OneFunction:
    owner: JitFunction

    def function_at(self, address: int) -> tuple[symbols.FunctionSymbol, int]:
        """With one `original`, all that have one name are one function."""
        return symbols.FunctionSymbol(self.owner.name, self.owner.start, original=0), 2**64
