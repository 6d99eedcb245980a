"""The files whose code runs, opened for their names while they still exist."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from emutrace import symbols
from emutrace.analysis.lines.source_positions import HasSources, source_tables
from emutrace.arch import Arch
from emutrace.base.text import from_guest
from emutrace.format.code import ANONYMOUS, Code, Module
from emutrace.format.sources import SourceTable
from emutrace.format.variables import VariableTable


class HasFunctions(Protocol):
    def function_at(self, address: int) -> tuple[symbols.FunctionSymbol | None, int]: ...


@runtime_checkable
class HasVariables(Protocol):
    def variables(self) -> Iterable[tuple[int, int, str]]: ...


@dataclass(eq=False)
class OpenModule:
    id: int
    image: "symbols.Image | None" = None
    names: HasFunctions | None = None  # For code that is in no ELF file.
    sourced: HasSources | None = None  # Likewise.

    def function_at(self, address: int) -> tuple[symbols.FunctionSymbol | None, int]:
        names = self.image or self.names
        return names.function_at(address) if names else (None, 2**64)

    def address_of(self, file_offset: int) -> int:
        address = self.image.address_of(file_offset) if self.image else None
        return file_offset if address is None else address


class Modules:
    def __init__(self, code: Code, debug_dirs: Sequence[Path]) -> None:
        self.code, self._debug_dirs = code, debug_dirs
        self._open: dict[int, OpenModule] = {}
        self._anonymous: dict[str, OpenModule] = {}
        self.keeps_variables = False
        # Of modules that were set aside.
        self._tables: dict[int, SourceTable] = {}
        self._variables: dict[int, VariableTable] = {}

    def debug_roots(self, sysroot: Path | None) -> list[Path]:
        return [*self._debug_dirs, *([sysroot] if sysroot else [])]

    def file(self, path: str, arch: Arch, sysroot: Path | None, space: str) -> OpenModule:
        image = symbols.Image.open(Path(path), self.debug_roots(sysroot))
        return self.add_file(path, image, arch, space)

    def add_file(
        self, path: str, image: "symbols.Image | None", arch: Arch, space: str = "user"
    ) -> OpenModule:
        shown, build_id = from_guest(os.fsencode(path)), image.build_id if image else None
        opened = self.add(Module(Path(shown).name, shown, build_id, arch.name, space), None, None)
        opened.image = image
        return opened

    def anonymous(self, arch: Arch) -> OpenModule:
        """Code with no file: a JIT's, or QEMU's trampolines."""
        if arch.name not in self._anonymous:
            module = Module(ANONYMOUS, None, None, arch.name)
            self._anonymous[arch.name] = self.add(module, None, None)
        return self._anonymous[arch.name]

    def add(
        self, module: Module, names: HasFunctions | None, sourced: HasSources | None
    ) -> OpenModule:
        opened = OpenModule(len(self.code.modules), None, names, sourced)
        self.code.modules.append(module)
        self._open[opened.id] = opened
        return opened

    def give_sources(self, module: int, sourced: HasSources) -> None:
        self._open[module] = OpenModule(module, sourced=sourced)

    def source_tables(self) -> list[SourceTable]:
        """Give the positions of all code so far, and close nothing."""
        fresh = {each.module: each for each in self._read_sources(self._open.values())}
        return list((self._tables | fresh).values())

    def variable_tables(self) -> list[VariableTable]:
        fresh = {each.module: each for each in self._read_variables(self._open.values())}
        return list((self._variables | fresh).values())

    def set_aside(self, modules: Collection[OpenModule]) -> None:
        """Close their images, having read the source positions of their code."""
        self._tables |= {each.module: each for each in self._read_sources(modules)}
        self._variables |= {each.module: each for each in self._read_variables(modules)}
        _close(modules)

    def close(self) -> None:
        _close(self._open.values())

    def _read_variables(self, modules: Iterable[OpenModule]) -> Iterator[VariableTable]:
        for each in modules if self.keeps_variables else ():
            if isinstance(found := each.image or each.names, HasVariables):
                yield VariableTable.build(each.id, found.variables())

    def _read_sources(self, modules: Iterable[OpenModule]) -> Iterator[SourceTable]:
        sources = {each.id: found for each in modules if (found := each.image or each.sourced)}
        return source_tables(self.code, sources)


def _close(modules: Iterable[OpenModule]) -> None:
    for each in modules:
        if each.image:
            each.image.close()
            each.image = None
