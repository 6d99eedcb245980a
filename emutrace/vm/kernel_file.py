"""Notices a kernel's file that was cut short, which would boot into silence."""

import struct
from contextlib import suppress
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.symbols.elf import Elf

HEADER_BYTES, SECTOR = 4096, 512
PE_START = struct.Struct("<4s2xH12xH2x")  # The magic, the sections, the optional header's size.
PE_SECTION = struct.Struct("<16xII16x")  # Its size and its offset in the file.


def require_whole_kernel(path: Path) -> None:
    """An Image with no EFI stub does not state its size, and passes."""
    with suppress(OSError, struct.error):  # What is no kernel at all has errors of its own.
        size = path.stat().st_size
        if path.is_file() and (stated := _stated_size(path)) > size + SECTOR:
            raise EmutraceError(
                f"{path} is cut short, at {size:,} of {stated:,} bytes: "
                "copy or build the kernel again"
            )


def _stated_size(path: Path) -> int:
    if elf := Elf.open(path):
        with elf:
            return max((each.offset + each.size for each in elf.loads), default=0)
    with path.open("rb") as file:
        head = file.read(HEADER_BYTES)
    if head[0x202:0x206] == b"HdrS":  # The x86 boot protocol.
        setup_sectors, paragraphs = struct.unpack_from("<B2xI", head, 0x1F1)
        return int((setup_sectors + 1) * SECTOR + 16 * paragraphs)
    (at,) = struct.unpack_from("<I", head, 0x3C)
    magic, count, optional = PE_START.unpack_from(head, at)
    if (head[:2], magic) != (b"MZ", b"PE\0\0"):
        return 0
    table = head[at + PE_START.size + optional :][: count * PE_SECTION.size]
    return max(map(sum, PE_SECTION.iter_unpack(table)), default=0)
