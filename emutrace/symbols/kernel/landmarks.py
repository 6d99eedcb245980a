"""What can be recognized in a kernel's bytes without any symbol."""

import re

from emutrace.base.intervals import PAGE
from emutrace.symbols.elf import ET_DYN, MAGIC, Elf

MAX_VDSO = 1 << 20
BANNER = re.compile(rb"Linux version (\d+\.\d[!-~]{0,64}) \([^\0\n]{1,1024}\n")
BUILD_ID_NOTE = re.compile(rb"\x04\0\0\0([\x08-\x20])\0\0\0\x03\0\0\0GNU\0")


def release_in(data: bytes) -> str | None:
    banner = BANNER.search(data)
    return banner[1].decode() if banner else None


def banners_in(data: bytes) -> set[bytes]:
    """A banner has the build's number and time. Since 6.1, a draft without them is kept too."""
    return {banner[0] for banner in BANNER.finditer(data)}


def build_id_in(data: bytes) -> str | None:
    for note in BUILD_ID_NOTE.finditer(data):
        if not data.startswith(MAGIC, note.start() - note.start() % PAGE):  # Else a vDSO's.
            return data[note.end() : note.end() + note[1][0]].hex()
    return None


def vdso_in(data: bytes, machine: int) -> bytes:
    """The 64-bit one, whole: it starts a page, and ends with its section headers."""
    for at in range(0, len(data) - PAGE, PAGE):
        if data.startswith(MAGIC + b"\2\1", at) and (elf := Elf.from_bytes(data[at : at + PAGE])):
            file = data[at : at + min(elf.section_table_end, MAX_VDSO)]
            if (elf.type, elf.machine) == (ET_DYN, machine) and b"linux-vdso.so" in file:
                return file
    return b""
