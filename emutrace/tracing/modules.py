"""The files whose code runs, opened for their names while they still exist."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from emutrace import symbols
from emutrace.analysis.source_positions import Sourced, source_tables
from emutrace.arch import Arch
from emutrace.store.code import Code, Module
from emutrace.store.sources import SourceTable
from emutrace.store.variables import VariableTable
from emutrace.text import from_guest

ANONYMOUS = "[anonymous]"
MAX_OPEN = 200  # Each holds a few descriptors.


class Names(Protocol):
    def function_at(self, address: int) -> tuple[symbols.Function | None, int]: ...


@runtime_checkable
class HasVariables(Protocol):
    def variables(self) -> Iterable[tuple[int, int, str]]: ...


@dataclass(eq=False)
class OpenModule:
    id: int
    image: "symbols.Image | None" = None
    names: Names | None = None  # For code that is in no ELF file.
    sourced: Sourced | None = None  # Likewise.

    def function_at(self, address: int) -> tuple[symbols.Function | None, int]:
        names = self.image or self.names
        return names.function_at(address) if names else (None, 2**64)

    def address_of(self, file_offset: int) -> int:
        address = self.image.address_of(file_offset) if self.image else None
        return file_offset if address is None else address


class Modules:
    def __init__(
        self, code: Code, debug_dirs: Sequence[Path], on_host: Callable[[str], Path] = Path
    ) -> None:
        self._code, self._debug_dirs, self._on_host = code, debug_dirs, on_host
        self._open: dict[object, OpenModule] = {}
        self._tables: list[SourceTable] = []
        self.keeps_variables = False
        self._variables: list[VariableTable] = []

    def file(self, path: str, arch: Arch, sysroot: Path | None, space: str = "user") -> OpenModule:
        """A file that was rebuilt under the same name is another module."""
        try:
            status = self._on_host(path).stat()
            key: object = (path, status.st_ino, status.st_size, status.st_mtime_ns)
        except OSError:
            key = path
        if key not in self._open:
            roots = [*self._debug_dirs, *([sysroot] if sysroot else [])]
            image = symbols.Image.open(self._on_host(path), roots)
            shown = from_guest(os.fsencode(path))
            build_id = image.build_id if image else None
            module = Module(Path(shown).name, shown, build_id, arch.name, space)
            self._open[key] = OpenModule(self._add(module), image)
        return self._open[key]

    def anonymous(self, arch: Arch, pid: int) -> OpenModule:
        """Code with no file: a JIT's, which it may name in a perf map, or QEMU's trampolines."""
        names = self._on_host(f"/tmp/perf-{pid}.map")
        key = (arch.name, names if names.exists() else None)
        if key not in self._open:
            perf_map = symbols.PerfMap(names) if key[1] else None
            self._open[key] = OpenModule(
                self._add(Module(ANONYMOUS, None, None, arch.name)), None, perf_map
            )
        return self._open[key]

    def add(self, module: Module, names: Names | None, sourced: Sourced | None) -> OpenModule:
        """Take in code of a machine that is no program's."""
        opened = OpenModule(self._add(module), None, names, sourced)
        self._open[opened.id] = opened
        return opened

    def source_tables(self) -> list[SourceTable]:
        """Give the positions of all code so far, and close nothing."""
        return [*self._tables, *self._read_sources(self._open.values())]

    def variable_tables(self) -> list[VariableTable]:
        return [*self._variables, *self._read_variables(self._open.values())]

    def _read_variables(self, modules: Iterable[OpenModule]) -> Iterator[VariableTable]:
        for each in modules if self.keeps_variables else ():
            if isinstance(found := each.image or each.names, HasVariables):
                yield VariableTable.build(each.id, found.variables())

    def _read_sources(self, modules: Iterable[OpenModule]) -> Iterator[SourceTable]:
        sources = {each.id: found for each in modules if (found := each.image or each.sourced)}
        return source_tables(self._code, sources)

    def has_too_many(self) -> bool:
        return len(self._open) > MAX_OPEN

    def close_all_but(self, in_use: set[OpenModule]) -> None:
        """Close modules, having read the source positions of their code."""
        idle = {key: each for key, each in self._open.items() if each not in in_use}
        self._tables += self._read_sources(idle.values())
        self._variables += self._read_variables(idle.values())
        self._close(list(idle))

    def close(self) -> None:
        self._close(list(self._open))

    def _close(self, keys: list[object]) -> None:
        for key in keys:
            if image := self._open.pop(key).image:
                image.close()

    def _add(self, module: Module) -> int:
        self._code.modules.append(module)
        return len(self._code.modules) - 1
