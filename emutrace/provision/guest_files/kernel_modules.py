"""From names of kernel modules to their files and dependencies, in the order to load them."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from emutrace.arch import Arch
from emutrace.base import cache
from emutrace.base.compression import decompressed, room_for
from emutrace.base.errors import EmutraceError
from emutrace.symbols.elf import Elf

SUFFIXES = (".ko", ".ko.xz", ".ko.zst", ".ko.gz")


@dataclass(frozen=True)
class KernelModule:
    name: str  # As the kernel spells it, with underscores.
    path: Path  # It may be compressed.

    @property
    def identity(self) -> str:
        """A key that changes whenever the module does, and costs no reading."""
        return cache.file_identity(self.path)

    def read(self) -> bytes:
        """Give the ELF file, decompressed."""
        return self._image

    def is_for(self, arch: Arch) -> bool:
        elf = Elf.from_bytes(self._image)
        return elf is not None and elf.arch == arch

    @cached_property
    def _image(self) -> bytes:
        try:
            stored = self.path.read_bytes()
        except OSError as error:
            raise EmutraceError(
                f"the module {self.path} can't be read ({error.strerror}): check the path"
            ) from None
        if not self.path.name.endswith(SUFFIXES[1:]):
            return stored
        if (image := decompressed(stored, room_for(len(stored)))) is None:
            raise EmutraceError(f"{self.path} is damaged: build or copy it again")
        return image


def resolve_modules(
    folder: Path | None, names: Sequence[str], optional: bool = False
) -> list[KernelModule]:
    """Give these modules and what they need, each after its dependencies.

    `folder` is the kernel's, from `modules_of`. A name may also be the path of a module's file.
    Built-in modules are left out, and with `optional` so are those that can't be had.
    """
    resolver = _Resolver(folder)
    # All files first, since one may need another that is named after it.
    wanted = [resolver.adopt(Path(name)) if _is_path(name) else _canonical(name) for name in names]
    for name in wanted:
        resolver.add(name, optional=optional)
    return list(resolver.ordered.values())


class _Missing(EmutraceError):
    """A module is neither built in nor a file."""


class _Resolver:
    def __init__(self, folder: Path | None) -> None:
        self.ordered: dict[str, KernelModule] = {}
        self._folder = folder
        self._given: dict[str, KernelModule] = {}
        self._under_way: list[str] = []

    def adopt(self, path: Path) -> str:
        """Prefer this file to the kernel's own module of that name, and give the name."""
        by_file = KernelModule(_canonical(path.name), path.absolute())
        name = next(iter(_information(by_file, "name")), by_file.name)
        if not re.fullmatch(r"[\w.+-]+", name):
            raise EmutraceError(f"{path} calls itself {name!r}: give the module a plain name")
        self._given[name] = by_file if name == by_file.name else KernelModule(name, by_file.path)
        return name

    def add(self, name: str, optional: bool = False) -> None:
        if name in self.ordered or name in self._under_way:
            return
        if name not in self._given and name in self._built_in:
            return
        before = dict(self.ordered)
        try:
            self._add_file(self._given.get(name) or KernelModule(name, self._find(name)))
        except _Missing:
            if not optional:
                raise
            self.ordered = before

    def _add_file(self, module: KernelModule) -> None:
        self._under_way.append(module.name)
        try:
            for name in _soft_dependencies(module):
                self.add(name, optional=True)
            for listed in _information(module, "depends"):
                for name in filter(None, listed.split(",")):
                    self.add(_canonical(name))
        finally:
            self._under_way.pop()
        self.ordered[module.name] = module

    def _find(self, name: str) -> Path:
        stems = [self._folder / self._listed[name]] if self._folder and name in self._listed else []
        # Modules that were built together lie together.
        beside = [self._given[each].path for each in self._under_way if each in self._given]
        spellings = (name, name.replace("_", "-"))
        stems[:0] = (path.parent / spelling for path in beside for spelling in spellings)
        if found := _existing(stems) or self._all_files.get(name):
            return found
        raise _Missing(self._explain(name))

    def _explain(self, name: str) -> str:
        needed_by = f", which {self._under_way[-1]} needs," if self._under_way else ""
        if self._folder is None:
            return (
                f"the module {name}{needed_by} can't be looked up, since no modules were found "
                "beside the kernel: give the path of its .ko file"
            )
        from difflib import get_close_matches

        near = get_close_matches(name, sorted({*self._all_files, *self._built_in}))
        remedy = f"did you mean {' or '.join(near)}?" if near else "give the path of its .ko file"
        return f"the module {name}{needed_by} is not among the kernel's: {remedy}"

    @cached_property
    def _built_in(self) -> set[str]:
        return set(map(_canonical, self._lines("modules.builtin")))

    @cached_property
    def _listed(self) -> dict[str, str]:
        """Each module's path without its suffix. The list spares a walk through the folder."""
        return {_canonical(line): line.rpartition(".")[0] for line in self._lines("modules.order")}

    @cached_property
    def _all_files(self) -> dict[str, Path]:
        walk = sorted(os.walk(self._folder)) if self._folder else []
        return {
            _canonical(name): Path(top, name)
            for top, _, names in walk
            for name in names
            if name.endswith(SUFFIXES)
        }

    def _lines(self, name: str) -> list[str]:
        try:
            return os.fsdecode((self._folder / name).read_bytes()).split() if self._folder else []
        except OSError:
            return []


def _is_path(name: str) -> bool:
    return "/" in name or name.endswith(SUFFIXES)


def _canonical(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0].replace("-", "_")


def _existing(stems: Iterable[Path]) -> Path | None:
    files = (Path(f"{stem}{suffix}") for stem in stems for suffix in SUFFIXES)
    return next(filter(os.path.isfile, files), None)


def _information(module: KernelModule, key: str) -> list[str]:
    elf = Elf.from_bytes(module.read())
    if not elf or not (section := elf.contents(elf.section(b".modinfo"))):
        raise EmutraceError(f"{module.path} is no kernel module: give a .ko file")
    pairs = (os.fsdecode(field).partition("=") for field in section.split(b"\0"))
    return [value for name, _, value in pairs if name == key]


def _soft_dependencies(module: KernelModule) -> list[str]:
    """Name what modprobe would load first. A cipher's name is an alias of its generic module."""
    lines = _information(module, "softdep")
    names = (name for line in lines for name in line.partition("pre:")[2].split("post:")[0].split())
    return [_canonical(name) + suffix for name in names for suffix in ("", "_generic")]
