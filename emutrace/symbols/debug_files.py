"""Finds the symbols and DWARF that were moved out of a file."""

import lzma
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from emutrace.symbols.elf import SHF_COMPRESSED, Elf, c_string

DEBUG_FOLDER = "usr/lib/debug"
MAX_MINI_DEBUG_INFO = 1 << 28
CHUNK = 1 << 22


def split_debug_file(elf: Elf, path: Path, roots: Sequence[Path]) -> Elf | None:
    """By build id or debug link. A file from another build is passed over."""
    link = elf.contents(elf.section(b".gnu_debuglink"))
    checksum = int.from_bytes(link[-4:], elf.byte_order)

    def matches(other: Elf) -> bool:
        if not other.section(b".symtab", b".debug_info", b".zdebug_info"):
            return False
        if not (elf.build_id and other.build_id):
            return bool(link) and _crc32(other) == checksum
        # A build id may be fixed, so whatever else the two files share must agree too.
        if elf.build_id != other.build_id or not _is_laid_out_alike(elf, other):
            return False
        if (text := other.section(b".text")) and text.size:
            return elf.loaded(text.address, text.size) == other.contents(text)
        is_packaged = ".build-id" in Path(other.path or "").parts and _is_repacked(other)
        return not link or is_packaged or _crc32(other) == checksum

    name = Path(os.fsdecode(c_string(link, 0))).name
    candidates = chain(
        _by_build_id(elf.build_id, roots),
        _by_link(name, path.parent, roots) if name else (),
        (root / path.name for root in roots),  # A copy that was never stripped.
    )
    return _first((candidate for candidate in candidates if candidate != path), matches)


def shared_debug_file(elf: Elf, roots: Sequence[Path]) -> Elf | None:
    """The file into which dwz moved what several debug files have in common."""
    name, identity = _shared_link(elf)
    if not identity:
        return None
    place = Path(os.fsdecode(name))
    candidates = chain(
        [elf.path.resolve().parent / place] if elf.path else [],
        (root / str(place).lstrip("/") for root in roots),
        _by_build_id(identity, roots),
    )
    return _first(candidates, lambda other: identity in (other.build_id, _supplement(other)[1]))


def mini_debug_info(elf: Elf) -> Elf | None:
    """The small compressed file inside elf that holds the symbols .dynsym lacks."""
    packed = elf.contents(elf.section(b".gnu_debugdata"))
    try:
        return Elf.from_bytes(lzma.LZMADecompressor().decompress(packed, MAX_MINI_DEBUG_INFO))
    except lzma.LZMAError:
        return None


def _is_laid_out_alike(elf: Elf, other: Elf) -> bool:
    return not (elf.sections and other.sections) or elf.code == other.code


def _is_repacked(debug: Elf) -> bool:
    """Packagers compress a debug file, or run dwz on it, after the link has got its checksum."""
    is_compressed = any(each.flags & SHF_COMPRESSED for each in debug.sections)
    return is_compressed or bool(_shared_link(debug)[1] or debug.section(b".zdebug_info"))


def _shared_link(elf: Elf) -> tuple[bytes, str]:
    name, _, build_id = elf.contents(elf.section(b".gnu_debugaltlink")).partition(b"\0")
    return (name, build_id.hex()) if build_id else _supplement(elf)


def _supplement(elf: Elf) -> tuple[bytes, str]:
    """DWARF 5's own form of that link: a name, and a checksum that both files carry."""
    name, _, rest = elf.contents(elf.section(b".debug_sup"))[3:].partition(b"\0")
    return name, rest[1:].hex()


def _by_build_id(build_id: str | None, roots: Sequence[Path]) -> Iterator[Path]:
    if build_id:
        name = f".build-id/{build_id[:2]}/{build_id[2:]}.debug"
        for root in roots:
            yield root / DEBUG_FOLDER / name
            yield root / name


def _by_link(name: str, folder: Path, roots: Sequence[Path]) -> Iterator[Path]:
    yield folder / name
    yield folder / ".debug" / name
    for root in roots:
        yield root / name
        if folder.is_relative_to(root):
            yield root / DEBUG_FOLDER / folder.relative_to(root) / name


def _first(candidates: Iterable[Path], matches: Callable[[Elf], bool]) -> Elf | None:
    for candidate in candidates:
        if elf := Elf.open(candidate):
            if matches(elf):
                return elf
            elf.close()
    return None


def _crc32(elf: Elf) -> int:
    checksum = offset = 0
    while chunk := elf.read(offset, CHUNK):
        checksum, offset = zlib.crc32(chunk, checksum), offset + len(chunk)
    return checksum
