"""The few ELF fields that starting a program needs. Importing pyelftools would cost 60 ms."""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from emutrace.arch import Arch

MAGIC = b"\x7fELF"
ET_REL, ET_EXEC, ET_DYN, ET_CORE = 1, 2, 3, 4
PT_LOAD, PT_DYNAMIC, PT_INTERP = 1, 2, 3
DT_NULL, DT_NEEDED, DT_STRTAB = 0, 1, 5
PATH_MAX = 4096


class Layout(NamedTuple):
    """Struct formats that skip the fields which are not needed, so both classes unpack alike."""

    bits: int
    header: str
    segment: str
    dynamic: str


LAYOUTS = {
    b"\x01": Layout(32, header="16xHH4xII12xH", segment="III4xI12x", dynamic="iI"),
    b"\x02": Layout(64, header="16xHH4xQQ16xH", segment="I4xQQ8xQ16x", dynamic="qQ"),
}
BYTE_ORDERS = {b"\x01": ("little", "<"), b"\x02": ("big", ">")}


class Segment(NamedTuple):
    type: int
    offset: int
    address: int
    size: int


class DamagedElf(ValueError):
    """A file is not ELF, or its headers point outside it."""


@dataclass(frozen=True)
class Elf:
    type: int
    machine: int
    bits: int
    byte_order: str
    entry: int
    loader: str | None
    needed: tuple[str, ...]

    def is_for(self, arch: Arch) -> bool:
        wanted = (arch.elf_machine, arch.bits, arch.byte_order)
        return (self.machine, self.bits, self.byte_order) == wanted


def read_elf(path: Path) -> Elf:
    with path.open("rb") as file:
        try:
            return _parse(file)
        except struct.error as error:
            raise DamagedElf from error


def is_elf_for(path: Path, arch: Arch) -> bool:
    try:
        return path.is_file() and read_elf(path).is_for(arch)
    except (OSError, DamagedElf):
        return False


def _parse(file: BinaryIO) -> Elf:
    start = file.read(64)
    if start[:4] != MAGIC or start[4:5] not in LAYOUTS or start[5:6] not in BYTE_ORDERS:
        raise DamagedElf
    layout = LAYOUTS[start[4:5]]
    byte_order, prefix = BYTE_ORDERS[start[5:6]]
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
    needed = _needed(file, segments, struct.Struct(prefix + layout.dynamic))
    return Elf(kind, machine, layout.bits, byte_order, entry, loader, needed)


def _needed(file: BinaryIO, segments: list[Segment], row: struct.Struct) -> tuple[str, ...]:
    dynamic = next((s for s in segments if s.type == PT_DYNAMIC), None)
    if dynamic is None:
        return ()
    file.seek(dynamic.offset)
    strings, names = 0, []
    for _ in range(dynamic.size // row.size):
        tag, value = row.unpack(file.read(row.size))
        if tag == DT_NULL:
            break
        if tag == DT_STRTAB:
            strings = value
        elif tag == DT_NEEDED:
            names.append(value)
    return tuple(_string(file, _file_offset(segments, strings + name)) for name in names)


def _file_offset(segments: list[Segment], address: int) -> int:
    for segment in segments:
        if segment.type == PT_LOAD and 0 <= address - segment.address < segment.size:
            return segment.offset + address - segment.address
    raise DamagedElf


def _string(file: BinaryIO, offset: int) -> str:
    file.seek(offset)
    return os.fsdecode(file.read(PATH_MAX).partition(b"\0")[0])
