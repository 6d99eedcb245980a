"""Gives gdb the program and its libraries, as copies of the files that the recording keeps.

A file is known by what its process has in memory, and never by its name.
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from emutrace.arch import Arch
from emutrace.base.errors import EmutraceError
from emutrace.base.intervals import PAGE
from emutrace.format.inputs import KeptFile
from emutrace.replay.programs.pools import Pools
from emutrace.symbols.elf import PF_W, PT_DYNAMIC, Elf

AT_BASE, AT_ENTRY, AT_SYSINFO_EHDR = 7, 9, 33
DT_DEBUG = 21
MOST_LIBRARIES, MOST_AUXILIARY, LONGEST_NAME = 1 << 12, 128, 200
COPY_PIECE, VDSO_BYTES = 1 << 24, 4 * PAGE
PLAIN_PATH = re.compile(r"(/\w[\w.+-]{0,99}){1,20}", re.ASCII)


class Memory(NamedTuple):
    arch: Arch
    read: Callable[[int, int], bytes]

    def words(self, address: int, count: int) -> list[int]:
        """What cannot be read is zero."""
        size = self.arch.bits // 8
        data = self.read(address, size * count).ljust(size * count, b"\0")
        parts = (data[at : at + size] for at in range(0, size * count, size))
        return [int.from_bytes(each, self.arch.byte_order) for each in parts]

    def pairs(self, address: int, most: int) -> dict[int, int]:
        """Give a table that ends with a key of zero."""
        words = self.words(address, 2 * most)
        return dict(zip(words[::2][: [*words[::2], 0].index(0)], words[1::2], strict=False))


class Loaded(NamedTuple):
    file: KeptFile
    elf: Elf
    bias: int


class Library(NamedTuple):
    """An entry of the dynamic loader's list."""

    entry: int
    bias: int
    dynamic: int


def auxiliary_vector(memory: Memory, sp: int) -> dict[int, int]:
    """On a new program's stack, it follows the arguments and the environment."""
    size = memory.arch.bits // 8
    at = sp + size * (memory.words(sp, 1)[0] + 2)
    while all(words := memory.words(at, PAGE // size)):
        at += PAGE
    return memory.pairs(at + size * (words.index(0) + 1), MOST_AUXILIARY)


class LoadedFiles:
    def __init__(self, pools: Pools, memory: Memory, auxv: dict[int, int], root: Path) -> None:
        self._pools, self._memory, self._root = pools, memory, root
        self._names: dict[int, str] = {}  # Within the root, by a file's first piece.
        self._identified: dict[Library, Loaded | None] = {}
        # No file has the vDSO, so its image in memory stands for one.
        image = memory.read(auxv[AT_SYSINFO_EHDR], VDSO_BYTES) if AT_SYSINFO_EHDR in auxv else b""
        self._elves = {KeptFile(0, "linux-vdso.so.1", len(image), -1): Elf.from_bytes(image)}
        self.program = self._find(lambda elf: auxv.get(AT_ENTRY, 0) - elf.entry)
        self.loader = self._find(lambda _: auxv[AT_BASE]) if auxv.get(AT_BASE) else None
        if self.program and self.loader and (section := self.program.elf.section(b".interp")):
            name = os.fsdecode(self.program.elf.contents(section).partition(b"\0")[0])
            if PLAIN_PATH.fullmatch(name):
                self._copy(self.loader, name)

    def path_of(self, loaded: Loaded) -> Path:
        return Path(f"{self._root}{self._name_of(loaded)}")

    def libraries(self) -> Iterator[tuple[Library, Loaded | None]]:
        """Give the loader's list as it is now, without the program."""
        dynamic = self.program and self.program.elf.segment(PT_DYNAMIC)
        if not (self.program and dynamic):
            return
        table = self._memory.pairs(self.program.bias + dynamic.address, MOST_AUXILIARY)
        entry, seen = self._memory.words(table.get(DT_DEBUG, 0), 2)[1], set[int]()
        while entry and entry not in seen and len(seen) < MOST_LIBRARIES:
            bias, _, its_dynamic, following = self._memory.words(entry, 4)
            if seen:
                library = Library(entry, bias, its_dynamic)
                yield library, self._identify(library)
            seen.add(entry)
            entry = following

    def library_list(self) -> bytes:
        rows = (
            f'<library name="{self._name_of(loaded)}" lm="{it.entry:#x}" l_addr="{it.bias:#x}" '
            f'l_ld="{it.dynamic:#x}" lmid="0"/>'
            for it, loaded in self.libraries()
            if loaded
        )
        return f'<library-list-svr4 version="1.0">{"".join(rows)}</library-list-svr4>'.encode()

    def _identify(self, library: Library) -> Loaded | None:
        def bias_of(elf: Elf) -> int:
            return library.dynamic - (elf.segment(PT_DYNAMIC) or elf.loads[0]).address

        known = self._identified.get(library)
        if not (known and known.elf.build_id and self._has_part(known, 0, PAGE)):
            known = self._identified[library] = self._find(bias_of)
        return known

    def _find(self, bias_of: Callable[[Elf], int]) -> Loaded | None:
        """The first page has the headers and any build id. Two builds may lack that, and agree."""
        found = [Loaded(file, elf, bias_of(elf)) for file, elf in self._candidates()]
        found = [each for each in found if self._has_part(each, 0, PAGE)]
        if len({each.file.first_piece for each in found}) > 1:
            found = list(filter(self._has_all_constants, found)) or found
        return found[0] if found else None

    def _has_all_constants(self, loaded: Loaded) -> bool:
        loads = enumerate(loaded.elf.loads)
        return all(self._has_part(loaded, i, x.size) for i, x in loads if not x.flags & PF_W)

    def _has_part(self, loaded: Loaded, index: int, most: int) -> bool:
        load = loaded.elf.loads[index]
        # A program with one segment has its variables in it, but not among its headers.
        size = min(load.size, most if not load.flags & PF_W else 64)
        return self._memory.read(loaded.bias + load.address, size) == loaded.elf.read(
            load.offset, size
        )

    def _candidates(self) -> Iterator[tuple[KeptFile, Elf]]:
        for file, start in self._pools.placed_files().items():
            if not self._elves.get(file):  # It may still have been on its way into the pool.
                self._elves[file] = Elf.read_by(partial(self._read, start, file.size))
        for file, elf in self._elves.items():
            if elf and elf.arch == self._memory.arch and elf.loads and elf.loads[0].size:
                yield file, elf

    def _read(self, start: int, file_size: int, offset: int, size: int) -> bytes:
        size = min(size, file_size - offset)
        return os.pread(self._pools.files, size, start + offset) if size > 0 <= offset else b""

    def _name_of(self, loaded: Loaded) -> str:
        if loaded.file.first_piece not in self._names:
            name = re.sub(r"^\W|[^\w.+-]", "_", loaded.file.path.rpartition("/")[2], flags=re.A)
            self._copy(loaded, f"/+{len(self._names)}/{name[:LONGEST_NAME] or '_'}")
        return self._names[loaded.file.first_piece]

    def _copy(self, loaded: Loaded, name: str) -> None:
        path, elf = Path(f"{self._root}{name}"), loaded.elf
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as copy:
                for at in range(0, loaded.file.size, COPY_PIECE):
                    copy.write(elf.read(at, COPY_PIECE))
                for offset, size in _hidden_parts(elf):
                    copy.seek(offset)
                    copy.write(bytes(len(elf.read(offset, size))))
        except OSError as error:
            raise EmutraceError(
                f"cannot write {path} ({error.strerror}): set TMPDIR to a folder with room"
            ) from None
        self._names[loaded.file.first_piece] = name


def _hidden_parts(elf: Elf) -> Iterator[tuple[int, int]]:
    """A loader's name must not lead gdb out of the root. And with a loader's probes, gdb would keep
    its own list of libraries, which a jump in time leaves wrong."""
    loader, probes = elf.section(b".interp"), elf.section(b".note.stapsdt")
    name = os.fsdecode(elf.read(loader.offset, PAGE)) if loader else ""
    if loader and name and not PLAIN_PATH.fullmatch(name.partition("\0")[0]):
        yield loader.offset, 1
    if probes and b"rtld\0" in elf.read(probes.offset, min(probes.size, PAGE)):
        yield probes.offset, probes.size
