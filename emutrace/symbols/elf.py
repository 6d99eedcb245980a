"""The structure of an untrusted ELF file. Whatever is damaged reads as absent."""

import struct
import zlib
from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from elftools.construct import ConstructError
from elftools.elf.constants import P_FLAGS, SH_FLAGS, SHN_INDICES
from elftools.elf.structs import ELFStructs

from emutrace.symbols.model import DAMAGE, MAX_STRING
from emutrace.symbols.open_file import OpenFile

MAX_INFLATED = 1 << 31
NT_GNU_BUILD_ID = 3

Reader = Callable[[int, int], bytes]  # Gives up to so many bytes from an offset.


class Section(NamedTuple):
    name: bytes
    kind: str
    flags: int
    address: int
    offset: int
    size: int
    link: int

    @property
    def is_code(self) -> bool:
        return bool(self.flags & SH_FLAGS.SHF_EXECINSTR)


class Segment(NamedTuple):
    kind: str
    flags: int
    address: int
    offset: int
    size: int  # In the file.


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
        if len(start) < 64 or start[:4] != b"\x7fELF" or not {start[4], start[5]} <= {1, 2}:
            raise ValueError("no ELF file")
        self.word = 4 * start[4]
        self.order: Literal["<", ">"] = "<" if start[5] == 1 else ">"
        header = _structs_for(self.order, self.word).Elf_Ehdr.parse(start)
        self.machine = str(header.e_machine)
        self._structs = _structs_for(self.order, self.word, header.e_type, header.e_machine)
        self.segments = [
            Segment(str(p.p_type), p.p_flags, p.p_vaddr, p.p_offset, p.p_filesz)
            for p in self._table(self._structs.Elf_Phdr, header.e_phoff, header.e_phnum)
        ]
        self.loads = [segment for segment in self.segments if segment.kind == "PT_LOAD"]
        self.sections = self._read_sections(header)

    @classmethod
    def open(cls, path: Path) -> "Elf | None":
        try:
            file = OpenFile(path)
        except (OSError, ValueError):
            return None
        try:
            return cls(file.read, file.close, path, file.identity)
        except (ConstructError, *DAMAGE):
            file.close()
            return None

    @classmethod
    def from_bytes(cls, data: bytes) -> "Elf | None":
        return cls.read_by(_memory_reader(data))

    @classmethod
    def read_by(
        cls, read: Reader, path: Path | None = None, identity: str | None = None
    ) -> "Elf | None":
        try:
            return cls(read, lambda: None, path, identity)
        except (ConstructError, *DAMAGE):
            return None

    def _table(self, layout: Any, offset: int, count: int) -> list[Any]:
        size = layout.sizeof()
        data = self.read(offset, size * count) if offset else b""
        return [layout.parse(data[at : at + size]) for at in range(0, len(data) - size + 1, size)]

    def _read_sections(self, header: Any) -> list[Section]:
        rows = self._table(self._structs.Elf_Shdr, header.e_shoff, header.e_shnum)
        if header.e_shstrndx >= min(len(rows), SHN_INDICES.SHN_LORESERVE):
            return []
        names = self.read(rows[header.e_shstrndx].sh_offset, rows[header.e_shstrndx].sh_size)
        return [
            Section(
                name=c_string(names, s.sh_name),
                kind=str(s.sh_type),
                flags=s.sh_flags,
                address=s.sh_addr,
                offset=s.sh_offset,
                size=s.sh_size,
                link=s.sh_link,
            )
            for s in rows
        ]

    @property
    def word_format(self) -> str:
        """The struct and NumPy code of an address."""
        return "Q" if self.word == 8 else "I"

    def section(self, *names: bytes) -> Section | None:
        """The first section with contents that has one of these names."""
        return next((s for s in self.sections if s.name in names and s.kind != "SHT_NOBITS"), None)

    def segment(self, kind: str) -> Segment | None:
        return next((segment for segment in self.segments if segment.kind == kind), None)

    def contents(self, section: Section | None) -> bytes:
        """The bytes of a section, inflated."""
        if section is None or section.kind == "SHT_NOBITS":
            return b""
        data = self.read(section.offset, section.size)
        if section.flags & SH_FLAGS.SHF_COMPRESSED:
            method = data[0 if self.order == "<" else 3 :][:1]
            packed = data[self._structs.Elf_Chdr.sizeof() :]
            return _unzstd(packed) if method == b"\2" else _unzlib(packed)
        return _unzlib(data[12:]) if section.name.startswith(b".zdebug") else data

    def reader(self, section: Section | None) -> Reader:
        """Reads parts of a section, which stays on disk unless it is compressed."""
        if section and not section.flags & SH_FLAGS.SHF_COMPRESSED and section.name[:2] != b".z":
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
        segments = (s for s in self.loads if s.flags & P_FLAGS.PF_X)
        return sections or [range(max(s.address, 1), s.address + s.size) for s in segments]

    @cached_property
    def dynamic(self) -> dict[int, int]:
        """The dynamic segment's values by tag."""
        segment = self.segment("PT_DYNAMIC")
        data = self.read(segment.offset, min(segment.size, 1 << 16)) if segment else b""
        whole = len(data) - len(data) % (2 * self.word)
        return dict(struct.iter_unpack(self.order + 2 * self.word_format, data[:whole]))

    @cached_property
    def build_id(self) -> str | None:
        # Sections first: a split debug file keeps program headers that point at nothing.
        notes: list[Section | Segment] = [s for s in self.sections if s.kind == "SHT_NOTE"]
        notes += [segment for segment in self.segments if segment.kind == "PT_NOTE"]
        for note in notes[:64]:
            data, at = self.read(note.offset, min(note.size, 1 << 12)), 0
            while at + 12 <= len(data):
                name_size, size, kind = struct.unpack_from(self.order + "III", data, at)
                value = at + 12 + (name_size + 3 & ~3)
                if kind == NT_GNU_BUILD_ID and data[at + 12 : value] == b"GNU\0":
                    return data[value : value + min(size, 64)].hex() or None
                at = value + (size + 3 & ~3)
        return None


@lru_cache
def _structs_for(order: str, word: int, *type_and_machine: Any) -> Any:
    """Making them takes longer than reading a small file does."""
    structs: Any = ELFStructs(order == "<", 8 * word)
    structs.create_basic_structs()
    if type_and_machine:
        structs.create_advanced_structs(*type_and_machine)
    return structs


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
