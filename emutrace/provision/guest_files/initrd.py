"""A user's initramfs as plain archives. The time that Linux takes to decompress one, or to check
its sums, depends on its files' contents, so a bundle could not leave any of those out."""

import io
from pathlib import Path

from emutrace.base.compression import MAX_SIZE, split_stream
from emutrace.provision.guest_files import cpio


def plain_initrd(path: Path) -> bytes | None:
    """None if it holds anything that we can't unpack."""
    return _plain(path.read_bytes(), may_be_compressed=True)


def _plain(data: bytes, may_be_compressed: bool) -> bytes | None:
    plain = bytearray()
    while data := data.lstrip(b"\0"):
        if members := list(cpio.members_in(io.BytesIO(data))):
            end = members[-1].end
            if members[-1].start + members[-1].size > len(data):
                return None
            part, data = bytearray(data[:end]), data[end:]
            for each in members:
                part[each.header : each.header + len(cpio.MAGIC)] = cpio.MAGIC
            plain += part + bytes(-len(part) % 4)
        elif may_be_compressed and (split := split_stream(data, MAX_SIZE)):
            if (inner := _plain(split[0], may_be_compressed=False)) is None:
                return None
            plain, data = plain + inner, split[1]
        else:
            return None
    return bytes(plain)
