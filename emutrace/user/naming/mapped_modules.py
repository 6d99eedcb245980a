"""Which module a place in a mapped file belongs to. The same contents at the same path are one
module, however often they are loaded, and also after we have let go of them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from emutrace import symbols
from emutrace.analysis.names.runtime import LOADER
from emutrace.arch import Arch
from emutrace.base.intervals import PAGE
from emutrace.base.text import printable
from emutrace.capture.modules import Modules, OpenModule
from emutrace.symbols.elf import MAGIC, Elf
from emutrace.user.naming.held_files import HeldFile

LONGEST_SEARCH = 256 << 20  # Back through an archive, for the start of a library.


class FilePart(NamedTuple):
    """A range of a file's offsets. An archive may hold several libraries."""

    origin: int  # Where the module's own offsets count from.
    end: int
    module: OpenModule
    relocates_text: bool = False  # The loader patches its code, perhaps all over.


@dataclass
class _KnownModule:
    module: OpenModule
    file: HeldFile  # What the module's image reads, unless that was set aside.


class MappedModules:
    def __init__(self, modules: Modules, on_host: Callable[[str], Path]) -> None:
        self._modules, self._on_host = modules, on_host
        self._parts: dict[HeldFile, list[FilePart]] = {}
        self._known: dict[tuple[object, ...], list[_KnownModule]] = {}
        self._from_host: dict[str, None] = {}  # Libraries of programs that have a sysroot.

    def losses(self) -> list[str]:
        """A sysroot that lacks even the loader is meant to add to the host's files."""
        if not self._from_host or any(map(LOADER.match, self._from_host)):
            return []
        names = printable(", ".join(self._from_host))
        return [f"{names} came from the host: put that in the sysroot"]

    def part_at(self, file: HeldFile, offset: int, arch: Arch, sysroot: Path | None) -> FilePart:
        for part in self._parts.get(file, ()):
            if part.origin <= offset < part.end:
                return part
        part = self._find_part(file, offset, arch, sysroot)
        parts = self._parts.setdefault(file, [])
        parts.insert(0 if part.module.image else len(parts), part)
        return part

    def release(self, files: Collection[HeldFile]) -> None:
        """Call while the files can still be read."""
        going = [each for same in self._known.values() for each in same if each.file in files]
        for each in going:
            each.file.checksum  # noqa: B018 - It is kept, to know the file again.
        modules = {each.module for each in going}
        self._modules.set_aside(modules)
        self._parts = {
            file: [each for each in parts if each.module not in modules]
            for file, parts in self._parts.items()
            if file not in files
        }

    def _find_part(self, file: HeldFile, offset: int, arch: Arch, sysroot: Path | None) -> FilePart:
        page = offset - offset % PAGE
        for origin in chain([0], range(page, max(page - LONGEST_SEARCH, 0), -PAGE)):
            if file.read(origin, 4) != MAGIC:
                continue
            read, path = partial(_read_from, file, origin), self._on_host(file.path)
            elf = Elf.read_by(read, path, f"{file.identity}-{origin:x}")
            ends = (origin + each.offset + each.size for each in (elf.loads if elf else ()))
            if elf and offset < (end := max(ends, default=0)):
                image = symbols.Image(elf, path, self._modules.debug_roots(sysroot))
                module = self._module_for(file, origin, image, arch)
                is_library = file.path.startswith(("/lib", "/usr/lib")) and ".so" in path.name
                if is_library and sysroot and not path.is_relative_to(sysroot.resolve()):
                    self._from_host[path.name] = None
                return FilePart(origin, end, module, elf.has_text_relocations)
        return FilePart(0, file.size, self._module_for(file, 0, None, arch))

    def _module_for(
        self, file: HeldFile, origin: int, image: "symbols.Image | None", arch: Arch
    ) -> OpenModule:
        identity = (file.is_nameless or file.path, file.size, origin, image and image.build_id)
        same = self._known.setdefault((*identity, bool(image), arch.name), [])
        for known in same:
            if known.file is file or known.file.checksum == file.checksum:
                if image and not known.module.image:
                    known.file, known.module.image = file, image
                return known.module
        path = f"{file.path}@{origin:#x}" if origin else file.path
        same.append(_KnownModule(self._modules.add_file(path, image, arch), file))
        return same[-1].module


def _read_from(file: HeldFile, origin: int, offset: int, size: int) -> bytes:
    return file.read(origin + offset, size)
