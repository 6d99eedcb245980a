"""The few ELF fields that starting a program needs. Importing pyelftools would cost 60 ms."""

import os
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

from emutrace.arch import Arch

MAGIC = b"\x7fELF"
ET_REL, ET_EXEC, ET_DYN, ET_CORE = 1, 2, 3, 4
PT_LOAD, PT_DYNAMIC, PT_INTERP = 1, 2, 3
DT_NULL, DT_NEEDED, DT_STRTAB, DT_RPATH, DT_RUNPATH = 0, 1, 5, 15, 29
PATH_MAX = 4096


class Layout(NamedTuple):
    """Struct formats that skip the fields which are not needed, so both classes unpack alike."""

    bits: int
    header: str
    segment: str
    dynamic: str
    section_table: str
    section: str


LAYOUTS = {
    b"\x01": Layout(
        32,
        header="16xHH4xII12xH",
        segment="III4xI12x",
        dynamic="iI",
        section_table="32xI12xHH",
        section="I12xII16x",
    ),
    b"\x02": Layout(
        64,
        header="16xHH4xQQ16xH",
        segment="I4xQQ8xQ16x",
        dynamic="qQ",
        section_table="40xQ12xHH",
        section="I20xQQ24x",
    ),
}
BYTE_ORDERS = {b"\x01": ("little", "<"), b"\x02": ("big", ">")}


class Segment(NamedTuple):
    type: int
    offset: int
    address: int
    size: int


class DamagedElf(ValueError):
    """A file is not ELF, or its headers point outside it."""


class Elf(NamedTuple):
    type: int
    machine: int
    bits: int
    byte_order: str
    entry: int
    loader: str | None
    needed: tuple[str, ...]
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()

    def is_for(self, arch: Arch) -> bool:
        wanted = (arch.elf_machine, arch.bits, arch.byte_order)
        return (self.machine, self.bits, self.byte_order) == wanted


def read_elf(path: Path) -> Elf:
    with path.open("rb") as file:
        return parse_elf(file)


def parse_elf(file: BinaryIO) -> Elf:
    try:
        return _parse(file)
    except struct.error as error:
        raise DamagedElf from error


def is_elf_for(path: Path, arch: Arch) -> bool:
    try:
        return path.is_file() and read_elf(path).is_for(arch)
    except (OSError, DamagedElf):
        return False


def section_of(image: bytes, name: str) -> bytes | None:
    """Give one section of an ELF file that is in memory."""
    layout, _, prefix = _identify(image)
    row = struct.Struct(prefix + layout.section)
    try:
        table, count, names_index = struct.unpack_from(prefix + layout.section_table, image)
        sections = list(row.iter_unpack(image[table : table + count * row.size]))
        names = sections[names_index][1]
    except (struct.error, IndexError) as error:
        raise DamagedElf from error
    for name_at, offset, size in sections:
        if image.startswith(name.encode() + b"\0", min(names + name_at, len(image))):
            return image[offset : offset + size]
    return None


def _identify(start: bytes) -> tuple[Layout, str, str]:
    if start[:4] != MAGIC or start[4:5] not in LAYOUTS or start[5:6] not in BYTE_ORDERS:
        raise DamagedElf
    return (LAYOUTS[start[4:5]], *BYTE_ORDERS[start[5:6]])


def _parse(file: BinaryIO) -> Elf:
    start = file.read(64)
    layout, byte_order, prefix = _identify(start)
    kind, machine, entry, table, count = struct.unpack_from(prefix + layout.header, start)

    file_size = file.seek(0, os.SEEK_END)
    row = struct.Struct(prefix + layout.segment)
    if table + count * row.size > file_size:
        raise DamagedElf
    file.seek(table)
    rows = map(Segment._make, row.iter_unpack(file.read(count * row.size)))
    segments = [s for s in rows if s.type in (PT_LOAD, PT_DYNAMIC, PT_INTERP) and s.size]
    if any(s.offset + s.size > file_size for s in segments):
        raise DamagedElf

    loader = next((_string(file, s.offset) for s in segments if s.type == PT_INTERP), None)
    texts = _dynamic_texts(file, segments, struct.Struct(prefix + layout.dynamic))
    needed = tuple(text for tag, text in texts if tag == DT_NEEDED)
    rpath, runpath = (
        tuple(folder for tag, text in texts if tag == wanted for folder in text.split(":"))
        for wanted in (DT_RPATH, DT_RUNPATH)
    )
    return Elf(kind, machine, layout.bits, byte_order, entry, loader, needed, rpath, runpath)


def _dynamic_texts(
    file: BinaryIO, segments: list[Segment], row: struct.Struct
) -> list[tuple[int, str]]:
    dynamic = next((s for s in segments if s.type == PT_DYNAMIC), None)
    if dynamic is None:
        return []
    file.seek(dynamic.offset)
    strings, rows = 0, []
    for _ in range(dynamic.size // row.size):
        tag, value = row.unpack(file.read(row.size))
        if tag == DT_NULL:
            break
        if tag == DT_STRTAB:
            strings = value
        elif tag in (DT_NEEDED, DT_RPATH, DT_RUNPATH):
            rows.append((tag, value))
    return [(tag, _string(file, _file_offset(segments, strings + at))) for tag, at in rows]


def _file_offset(segments: list[Segment], address: int) -> int:
    for segment in segments:
        if segment.type == PT_LOAD and 0 <= address - segment.address < segment.size:
            return segment.offset + address - segment.address
    raise DamagedElf


def _string(file: BinaryIO, offset: int) -> str:
    file.seek(offset)
    return os.fsdecode(file.read(PATH_MAX).partition(b"\0")[0])
