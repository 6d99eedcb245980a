"""The structure of an untrusted ELF file. Whatever is damaged reads as absent.

It is read before QEMU starts, which importing pyelftools would delay by 60 ms.
"""

import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple

from emutrace.arch import ALL, Arch
from emutrace.symbols.model import DAMAGE, MAX_STRING
from emutrace.symbols.open_file import OpenFile

MAGIC = b"\x7fELF"
MAX_INFLATED = 1 << 31
PATH_MAX = 4096

ET_REL, ET_EXEC, ET_DYN, ET_CORE = 1, 2, 3, 4
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 3, 4, 0x6474E550
PF_X, PF_W = 1, 2
SHT_SYMTAB, SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_REL, SHT_DYNSYM = 2, 4, 7, 8, 9, 11
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_COMPRESSED = 1, 2, 4, 0x800
SHN_LORESERVE = 0xFF00
DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_STRSZ = 1, 4, 5, 6, 7, 8, 10
DT_RPATH, DT_TEXTREL, DT_RUNPATH, DT_FLAGS, DF_TEXTREL = 15, 22, 29, 30, 4
DT_GNU_HASH, DT_VERSYM = 0x6FFFFEF5, 0x6FFFFFF0
NT_GNU_BUILD_ID = 3

Reader = Callable[[int, int], bytes]  # Gives up to so many bytes from an offset.


class Section(NamedTuple):
    name: bytes
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int

    @property
    def is_code(self) -> bool:
        return bool(self.flags & SHF_EXECINSTR)


class ProgramHeader(NamedTuple):
    kind: int
    flags: int
    address: int
    offset: int
    size: int  # In the file.

    @property
    def is_code(self) -> bool:
        return bool(self.flags & PF_X)


class Linkage(NamedTuple):
    """What Linux and the dynamic loader look for."""

    loader: str | None
    needed: tuple[str, ...]
    rpath: tuple[str, ...]
    runpath: tuple[str, ...]


class DamagedElf(ValueError):
    """A file is not ELF, or its headers point outside it."""


def c_string(data: bytes, offset: int) -> bytes:
    """The string at offset; empty if it lies outside data or has no end in sight."""
    end = data.find(b"\0", offset, offset + MAX_STRING)
    return data[offset:end] if end >= 0 else b""


class Elf:
    def __init__(
        self,
        read: Reader,
        close: Callable[[], None],
        path: Path | None = None,
        identity: str | None = None,
    ) -> None:
        self.read, self.close, self.path, self.identity = read, close, path, identity
        start = read(0, 64)
        if len(start) < 64 or start[:4] != MAGIC or not {start[4], start[5]} <= {1, 2}:
            raise DamagedElf
        self.word = 4 * start[4]
        self.order: Literal["<", ">"] = "<" if start[5] == 1 else ">"
        self.byte_order: Literal["little", "big"] = "little" if start[5] == 1 else "big"
        header: tuple[int, ...] = self._struct("16xHH4xWWW8xH2xHH").unpack_from(start)
        self.type, self.machine, self.entry, table, sections, count, *_ = header
        self._section_table = sections, *header[6:]
        if self.word == 8:
            rows = self._table("IIQQ8xQ16x", table, count)
        else:  # The flags come late.
            rows = [(r[0], r[4], *r[1:4]) for r in self._table("III4xI4xI4x", table, count)]
        self._has_all_segments = len(rows) == count
        self.segments = [
            ProgramHeader(kind, flags, at, offset, n) for kind, flags, offset, at, n in rows
        ]
        self.loads = [segment for segment in self.segments if segment.kind == PT_LOAD]

    def __enter__(self) -> "Elf":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @classmethod
    def require(cls, path: Path) -> "Elf":
        """Raises OSError or DamagedElf."""
        file = OpenFile(path)
        try:
            return cls(file.read, file.close, path, file.identity)
        except DamagedElf:
            file.close()
            raise

    @classmethod
    def open(cls, path: Path) -> "Elf | None":
        with suppress(OSError, ValueError):
            return cls.require(path)
        return None

    @classmethod
    def from_bytes(cls, data: bytes) -> "Elf | None":
        return cls.read_by(_memory_reader(data))

    @classmethod
    def read_by(
        cls, read: Reader, path: Path | None = None, identity: str | None = None
    ) -> "Elf | None":
        with suppress(*DAMAGE):
            return cls(read, lambda: None, path, identity)
        return None

    def _struct(self, layout: str) -> struct.Struct:
        """W stands for a word."""
        return struct.Struct(self.order + layout.replace("W", self.word_format))

    def _table(self, layout: str, offset: int, count: int) -> list[Any]:
        row = self._struct(layout)
        data = self.read(offset, row.size * count) if offset else b""
        return list(row.iter_unpack(data[: len(data) - len(data) % row.size]))

    @cached_property
    def sections(self) -> list[Section]:
        offset, count, names_index = self._section_table
        rows = self._table("IIWWWWIIWW", offset, count)
        if names_index >= min(len(rows), SHN_LORESERVE):
            return []
        names = self.read(*rows[names_index][4:6])
        return [Section(c_string(names, row[0]), *row[1:7]) for row in rows]

    @property
    def section_table_end(self) -> int:
        return self._section_table[0] + self._section_table[1] * (16 + 6 * self.word)

    @property
    def arch(self) -> Arch | None:
        """None if emutrace can't run it."""
        own = self.machine, 8 * self.word, self.byte_order
        return next((a for a in ALL if (a.elf_machine, a.bits, a.byte_order) == own), None)

    @property
    def word_format(self) -> str:
        """The struct and NumPy code of an address."""
        return "Q" if self.word == 8 else "I"

    def section(self, *names: bytes) -> Section | None:
        """The first section with contents that has one of these names."""
        return next((s for s in self.sections if s.name in names and s.kind != SHT_NOBITS), None)

    def debug_section(self, name: str) -> Section | None:
        return self.section(f".debug_{name}".encode(), f".zdebug_{name}".encode())

    def segment(self, kind: int) -> ProgramHeader | None:
        return next((segment for segment in self.segments if segment.kind == kind), None)

    def contents(self, section: Section | None) -> bytes:
        """The bytes of a section, inflated."""
        if section is None or section.kind == SHT_NOBITS:
            return b""
        data = self.read(section.offset, section.size)
        if section.flags & SHF_COMPRESSED:
            method = data[0 if self.order == "<" else 3 :][:1]
            packed = data[3 * self.word :]
            return _unzstd(packed) if method == b"\2" else _unzlib(packed)
        return _unzlib(data[12:]) if section.name.startswith(b".zdebug") else data

    def reader(self, section: Section | None) -> Reader:
        """Reads parts of a section, which stays on disk unless it is compressed."""
        if section and not section.flags & SHF_COMPRESSED and section.name[:2] != b".z":
            return lambda at, size: self.read(section.offset + at, min(size, section.size - at))
        return _memory_reader(self.contents(section))

    def loaded(self, address: int, size: int = MAX_INFLATED) -> bytes:
        """What the file puts at a link-time address, up to the end of its segment."""
        for load in self.loads:
            if 0 <= (skip := address - load.address) < load.size:
                return self.read(load.offset + skip, min(size, load.size - skip))
        return b""

    @cached_property
    def code(self) -> list[range]:
        """Where instructions are."""
        sections = [range(s.address, s.address + s.size) for s in self.sections if s.is_code]
        segments = (s for s in self.loads if s.is_code)
        return sections or [range(max(s.address, 1), s.address + s.size) for s in segments]

    def symbol_table(self, kind: int) -> tuple[bytes, bytes]:
        """The rows and the names."""
        table = next((section for section in self.sections if section.kind == kind), None)
        if table is None or table.link >= len(self.sections):
            return b"", b""
        return self.contents(table), self.contents(self.sections[table.link])

    def _dynamic_rows(self) -> Iterator[tuple[int, int]]:
        if segment := self.segment(PT_DYNAMIC):
            count = min(segment.size, 1 << 20) // (2 * self.word)
            yield from takewhile(lambda row: row[0], self._table("WW", segment.offset, count))

    @cached_property
    def dynamic(self) -> dict[int, int]:
        """The dynamic segment's values by tag."""
        return dict(self._dynamic_rows())

    @property
    def has_text_relocations(self) -> bool:
        """The loader patches its code, perhaps all over."""
        return DT_TEXTREL in self.dynamic or bool(self.dynamic.get(DT_FLAGS, 0) & DF_TEXTREL)

    def linkage(self) -> Linkage:
        """Unlike the rest, this raises DamagedElf: a program that is cut short must not start."""
        used = [s for s in self.segments if s.kind in (PT_LOAD, PT_DYNAMIC, PT_INTERP) and s.size]
        if not self._has_all_segments or not all(self.read(s.offset + s.size - 1, 1) for s in used):
            raise DamagedElf
        texts: dict[int, list[str]] = {DT_NEEDED: [], DT_RPATH: [], DT_RUNPATH: []}
        for tag, at in self._dynamic_rows():
            if tag in texts:
                text = _path(self.loaded(self.dynamic.get(DT_STRTAB, 0) + at, PATH_MAX))
                texts[tag] += [text] if tag == DT_NEEDED else text.split(":")
        loaders = (_path(self.read(s.offset, PATH_MAX)) for s in used if s.kind == PT_INTERP)
        return Linkage(next(loaders, None), *map(tuple, texts.values()))

    @cached_property
    def build_id(self) -> str | None:
        # Sections first: a split debug file keeps program headers that point at nothing.
        notes: list[Section | ProgramHeader] = [s for s in self.sections if s.kind == SHT_NOTE]
        notes += [segment for segment in self.segments if segment.kind == PT_NOTE]
        for note in notes[:64]:
            data, at = self.read(note.offset, min(note.size, 1 << 12)), 0
            while at + 12 <= len(data):
                name_size, size, kind = struct.unpack_from(self.order + "III", data, at)
                value = at + 12 + (name_size + 3 & ~3)
                if kind == NT_GNU_BUILD_ID and data[at + 12 : value] == b"GNU\0":
                    return data[value : value + min(size, 64)].hex() or None
                at = value + (size + 3 & ~3)
        return None


def linkage_of(path: Path) -> Linkage:
    with Elf.require(path) as elf:
        return elf.linkage()


def is_elf_for(path: Path, arch: Arch) -> bool:
    """Whether it is, and is whole."""
    with suppress(OSError, ValueError), Elf.require(path) as elf:
        elf.linkage()
        return elf.arch == arch
    return False


def _path(data: bytes) -> str:
    if not data:
        raise DamagedElf
    return os.fsdecode(data.partition(b"\0")[0])


def _memory_reader(data: bytes) -> Reader:
    return lambda offset, size: data[offset : offset + size]


def _unzlib(packed: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(packed, MAX_INFLATED)
    except zlib.error:
        return b""


def _unzstd(packed: bytes) -> bytes:
    import zstandard

    reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
    data = bytearray()
    try:
        while len(data) < MAX_INFLATED and (chunk := reader.read(1 << 22)):
            data += chunk
    except zstandard.ZstdError:
        return b""
    return bytes(data)
