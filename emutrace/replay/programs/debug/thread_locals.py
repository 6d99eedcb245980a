"""Finds a thread's own variables, as the ELF ABI and glibc lay them out."""

import struct
from typing import NamedTuple

from emutrace.replay.programs.debug.loaded_files import Loaded, LoadedFiles, Memory
from emutrace.symbols.elf import Elf

PT_TLS = 7
ENTRY_WORDS = 512  # More than an entry of glibc's list of libraries has.
FROM_IMAGE_TO_OFFSET, LARGEST_OFFSET = 5, 1 << 31
LEAST_SLOTS, MOST_NUMBERS, LOADERS_DATA = 32, 1 << 16, 1 << 16


class Template(NamedTuple):
    address: int
    file_size: int
    size: int
    alignment: int


def block_address(files: LoadedFiles, memory: Memory, pointer: int, entry: int) -> int | None:
    """Give where a thread has those of a library, by its entry in the list, or of the program."""
    above = memory.arch.gdb.locals_above
    libraries = {library.entry: loaded for library, loaded in files.libraries()}
    loaded = libraries.get(entry, files.program)
    if not (pointer and loaded and (template := _template_of(loaded.elf))):
        return None
    if entry in libraries:
        offset, number = _placing_of(memory, entry, loaded, template)
        if 0 < offset < LARGEST_OFFSET:  # It lies next to the program's.
            return pointer + (-offset if above is None else offset)
        since = _generation_of(memory, files.loader, entry, number) if files.loader else None
        return None if since is None else _from_table(memory, pointer, number, since)
    if above is None:
        return pointer - template.size - (-template.address - template.size) % template.alignment
    return pointer + above + (template.address - above) % template.alignment


# glibc's structs are private, but the fields that matter here show by their values.


def _placing_of(memory: Memory, entry: int, loaded: Loaded, template: Template) -> list[int]:
    """Give l_tls_offset and l_tls_modid."""
    words = memory.words(entry, ENTRY_WORDS)
    known = [loaded.bias + template.address, template.file_size, template.size]
    places = (at for at in range(ENTRY_WORDS // 2) if words[at : at + 3] == known)
    return next((words[at + FROM_IMAGE_TO_OFFSET :][:2] for at in places), [0, 0])


def _generation_of(memory: Memory, loader: Loaded, entry: int, number: int) -> int | None:
    """The loader points to a chain of arrays, with a generation and an entry for each number."""
    size, data = memory.arch.bits // 8, loader.elf.loads[-1]
    variables = memory.words(loader.bias + data.address, min(data.size, LOADERS_DATA) // size)
    for part in dict.fromkeys(variables) if 0 < number < MOST_NUMBERS else ():
        index, (length, following) = number, memory.words(part, 2)
        while LEAST_SLOTS <= length <= index:
            index, part = index - length, following
            length, following = memory.words(part, 2)
        generation, its_entry = memory.words(part + 2 * size * (1 + index), 2)
        if LEAST_SLOTS <= length < MOST_NUMBERS and its_entry == entry:
            return generation
    return None


def _from_table(memory: Memory, pointer: int, number: int, since: int) -> int | None:
    """Until a thread uses a new library's variables, its table may have an unloaded one's."""
    size, above = memory.arch.bits // 8, memory.arch.gdb.locals_above
    table = memory.words(pointer + (size if above is None else above - 2 * size), 1)[0]
    length, _, generation = memory.words(table - 2 * size, 3)
    block = memory.words(table + 2 * size * number, 1)[0]
    is_there = number <= length and since <= generation and 0 < block < 2**memory.arch.bits - 1
    return block if is_there else None


def _template_of(elf: Elf) -> Template | None:
    index = next((i for i, each in enumerate(elf.segments) if each.kind == PT_TLS), None)
    if index is None:
        return None
    row = struct.Struct(elf.order + ("16xQ8x3Q" if elf.word == 8 else "8xI4x2I4xI"))
    table = int.from_bytes(elf.read(24 + elf.word, elf.word), elf.byte_order)
    found = Template(*row.unpack(elf.read(table + index * row.size, row.size)))
    return found._replace(alignment=found.alignment or 1)
