"""Finds loaded modules, and the names of their functions, in a running guest's memory."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from emutrace.arch import KERNEL_HALF, kernel_quirks
from emutrace.base.intervals import ADDRESS_SPACE, PAGE, IntervalMap
from emutrace.base.text import from_guest
from emutrace.symbols.kernel.functions import MODULE_PLT, FunctionTable
from emutrace.symbols.kernel.kernel import Kernel
from emutrace.symbols.kernel.module_fields import ModuleFields, StructField, module_fields
from emutrace.symbols.kernel.symbols import Symbol, elf_symbols
from emutrace.symbols.model import FunctionSymbol
from emutrace.symbols.symbol_rows import LAYOUTS

Read = Callable[[int, int], bytes | None]  # From a guest's virtual address, so many bytes or None.

MAX_MODULES = 4096
MAX_CODE = 1 << 27
MAX_SYMBOLS = 1 << 19
MAX_NAME_BYTES = 1 << 25
MAX_NAME = 512
POINTER = StructField(0, 8)
MODULE_NAME = re.compile(rb"[!-~]+")


class LoadedModule:
    """One load of a module. Addresses are run-time addresses."""

    def __init__(self, name: str, base: int, functions: FunctionTable) -> None:
        self.name, self.base, self._functions = name, base, functions

    def function_at(self, address: int) -> tuple[FunctionSymbol | None, int]:
        """The function, and the first address above where the answer may differ."""
        return self._functions.function_at(address)


class ModuleStruct(NamedTuple):
    """What one `struct module` held when it was read."""

    address: int
    next: int
    previous: int
    name: bytes
    text: range
    init_text: range  # Empty once it is freed.
    kallsyms: int
    build: bytes  # Tells apart two builds of one name and size.

    def holds(self, address: int) -> bool:
        return address in self.text or address in self.init_text

    def continues(self, earlier: "ModuleStruct") -> bool:
        is_alike = (self.name, self.text, self.build) == (earlier.name, earlier.text, earlier.build)
        return is_alike and self.init_text in (earlier.init_text, range(0))


class ModuleFinder:
    """Without the kernel's types, it finds nothing."""

    def __init__(self, kernel: Kernel, slide: int) -> None:
        self._heads = [(head + slide) % ADDRESS_SPACE for head in kernel.module_lists]
        self._fields = module_fields(kernel) if self._heads else None
        self._plt_pattern = kernel_quirks(kernel.machine).module_plt
        self._known: dict[
            int, tuple[ModuleStruct, LoadedModule]
        ] = {}  # By the structure's address.

    def at(self, address: int, read: Read) -> LoadedModule | None:
        """The module whose code is at address now."""
        if (fields := self._fields) is None:
            return None
        seen = self._still_there(address, fields, read) or self._search(address, fields, read)
        if seen is None:
            return None
        known = self._known.get(seen.address)
        if known and seen.continues(known[0]):
            return known[1]
        code = [part for part in (seen.text, seen.init_text) if part]
        symbols = _symbols(seen, fields, read)
        table = FunctionTable(FunctionTable.pack(symbols + self._plts(code, symbols, read), code))
        module = LoadedModule(from_guest(seen.name), code[0].start, table)
        if len(self._known) >= MAX_MODULES:
            del self._known[next(iter(self._known))]
        self._known[seen.address] = seen, module
        return module

    def _still_there(self, address: int, fields: ModuleFields, read: Read) -> ModuleStruct | None:
        """Two reads instead of a walk, for a module that was found before."""
        for earlier, _ in list(self._known.values()):
            if earlier.holds(address):
                seen = _read_struct(earlier.address, fields, read)
                link = earlier.address + fields.next.offset
                if not seen or POINTER.number(_exactly(read, seen.previous, 8)) != link:
                    del self._known[earlier.address]
                elif seen.holds(address):
                    return seen
        return None

    def _search(self, address: int, fields: ModuleFields, read: Read) -> ModuleStruct | None:
        first = self._heads[0]
        heads = _exactly(read, first, self._heads[-1] + 8 - first)
        for head in self._heads:
            for seen in _walk(head, StructField(head - first, 8).number(heads), fields, read):
                if seen.holds(address) and MODULE_NAME.fullmatch(seen.name):
                    self._heads = [head]  # Now it is known which list is that of the modules.
                    return seen
        return None

    def _plts(self, code: list[range], symbols: list[Symbol], read: Read) -> list[Symbol]:
        """The loader's jumps to far functions have no symbols, and lie outside all functions."""
        if self._plt_pattern is None:
            return []
        functions = IntervalMap(sorted((s.address, s.address + s.size, True) for s in symbols))
        entries = []
        for part in code:
            data = _exactly(read, part.start, len(part))
            for found in re.finditer(self._plt_pattern, data, re.DOTALL):
                start = part.start + found.start()
                if not functions.at(start):
                    entries.append(Symbol(MODULE_PLT, start, size=len(found[0])))
        return entries


def _exactly(read: Read, address: int, size: int) -> bytes:
    """So many bytes of the kernel's memory, or none."""
    data = read(address, size) if size and KERNEL_HALF <= address <= ADDRESS_SPACE - size else None
    return data if data and len(data) == size else b""


def _walk(head: int, link: int, fields: ModuleFields, read: Read) -> Iterator[ModuleStruct]:
    visited = {head}
    while link not in visited and len(visited) <= MAX_MODULES:
        visited.add(link)
        if (seen := _read_struct(link - fields.next.offset, fields, read)) is None:
            return
        yield seen
        link = seen.next


def _read_struct(address: int, fields: ModuleFields, read: Read) -> ModuleStruct | None:
    if not (data := _exactly(read, address, fields.size)):
        return None

    def code(base: StructField, size: StructField) -> range:
        start, length = base.number(data), size.number(data)
        is_sane = length <= MAX_CODE and KERNEL_HALF <= start < ADDRESS_SPACE - length
        return range(start, start + length) if is_sane else range(0)

    return ModuleStruct(
        address=address,
        next=fields.next.number(data),
        previous=fields.previous.number(data),
        name=fields.name.bytes_in(data).partition(b"\0")[0],
        text=code(*fields.text),
        init_text=code(*fields.init_text),
        kallsyms=fields.kallsyms.number(data),
        build=b"".join(field.bytes_in(data) for field in fields.build),
    )


def _symbols(seen: ModuleStruct, fields: ModuleFields, read: Read) -> list[Symbol]:
    """Until its init function returns, a module's table has the symbols of init text too."""
    header = _exactly(read, seen.kallsyms, fields.kallsyms_size)
    size = min(fields.symbol_count.number(header), MAX_SYMBOLS) * LAYOUTS[8].itemsize
    if not (table := _exactly(read, fields.symbols.number(header), size)):
        return []
    last_name = max(memoryview(table).cast("I")[:: LAYOUTS[8].itemsize // 4])
    start, size = fields.names.number(header), min(last_name, MAX_NAME_BYTES) + 1
    # The table's length is not kept, and the page behind its last name may be unmapped.
    names = _exactly(read, start, size + MAX_NAME)
    names = names or _exactly(read, start, size + -(start + size) % PAGE)
    return elf_symbols(table, names)
