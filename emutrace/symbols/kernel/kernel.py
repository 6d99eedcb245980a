"""One Linux kernel: its names, its types, and a file that boots it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from itertools import pairwise
from mmap import ACCESS_READ, mmap
from pathlib import Path

from emutrace.arch import kernel_quirks
from emutrace.base.cache import Memos
from emutrace.base.errors import EmutraceError
from emutrace.base.text import from_guest
from emutrace.symbols.image import Image
from emutrace.symbols.kernel.functions import FunctionTable, is_inner
from emutrace.symbols.kernel.layouts import LayoutTable
from emutrace.symbols.kernel.slide import SlideFinder
from emutrace.symbols.kernel.symbols import NameIndex
from emutrace.symbols.kernel.tables import KernelFacts, KernelTables, read_tables, unreadable
from emutrace.symbols.model import FunctionSymbol, Source, named_after
from emutrace.symbols.open_file import identity_of
from emutrace.symbols.variables import VariableSymbol

CACHE = "kernel-tables-5"  # Count up when the contents change.


class Kernel:
    """Addresses are link-time addresses. Each table is read from the cache when first needed."""

    def __init__(self, image: Path, vmlinux: Path | None, memos: Memos) -> None:
        self._image, self._vmlinux, self._memos = image, vmlinux, memos
        self._open_files = ExitStack()
        self._open_files.callback(memos.close)
        packed, self._vdso = self._table("facts")
        self._facts = facts = KernelFacts.unpack(packed)
        self.machine = facts.machine  # ELF's e_machine.
        self.release = facts.release
        self.build_id = facts.build_id
        self.has_symbols = facts.has_symbols
        self.has_types = facts.has_types
        self.has_sources = facts.has_dwarf
        self.module_lists = tuple(facts.module_lists)  # One of them is `modules`.
        self.text = facts.text[0], facts.text[1]  # Spans all code, and any data in between.

    @classmethod
    def open(
        cls, image: Path, vmlinux: Path | None = None, *, digest: str | None = None
    ) -> "Kernel":
        """A kernel that lacks symbols or types opens all the same, and has fewer answers.

        A `digest` of both files finds their tables wherever they lie.
        """
        if digest:
            return cls(image, vmlinux, Memos(f"{CACHE}/{digest}/by-digest"))
        sources = [image, vmlinux] if vmlinux else [image]
        try:  # A file is known by its status: hashing it would take longer than all the rest.
            versions = "-".join(identity_of(each.stat()) for each in sources)
        except OSError as error:
            raise unreadable(Path(error.filename), error) from None
        places = hashlib.sha256(repr([each.resolve() for each in sources]).encode()).hexdigest()
        return cls(image, vmlinux, Memos(f"{CACHE}/{places[:20]}/{versions}"))

    def bootable(self) -> Path:
        """A file for the -kernel of any QEMU. A copy may last only until close."""
        if not self._facts.is_bootable:
            raise EmutraceError(
                f"QEMU cannot boot {self._image}, which was built without CONFIG_PVH: "
                "give arch/x86/boot/bzImage as the kernel, and this file as --vmlinux"
            )
        if size := self._facts.boot_copy_size:
            return self._memos.file("Image", size, lambda: self._tables.boot_copy)
        return self._image

    def address_of(self, name: str) -> int | None:
        """Of a function or variable, but never of a clone that takes other arguments."""
        return self._names.address_of(name.encode())

    def names(self) -> Iterator[tuple[str, int]]:
        """Of all functions and variables, each with its address."""
        return ((from_guest(name), address) for name, address in self._names.starting(b""))

    def variables(self) -> Iterator[VariableSymbol]:
        """kallsyms has no sizes, so each reaches to the next symbol."""
        symbols = sorted((address, name) for name, address in self._names.starting(b""))
        starts = sorted({address for address, _ in symbols})
        ends = dict(pairwise(starts))
        for address, name in symbols:
            is_code = any(start <= address < end for start, end in self._facts.code)
            if address >= self.text[0] and not is_code:
                yield VariableSymbol(
                    address, ends.get(address, address + 1) - address, from_guest(name)
                )

    def functions_starting(self, prefix: str) -> dict[str, int]:
        """The entries of the functions whose names begin so, aliases included."""
        return {
            from_guest(name): address
            for name, address in self._names.starting(prefix.encode())
            if (function := self.function_at(address)[0]) and function.entry == address
            if not is_inner(name)
        }

    def function_at(self, address: int) -> tuple[FunctionSymbol | None, int]:
        """The function, and the first address above where the answer may differ."""
        return self._functions.function_at(address)

    def sources(self, addresses: Sequence[int]) -> list[tuple[Source, ...]]:
        """For each address its function, then each call inlined there; () when unknown."""
        if self._debug_image is None:
            return [()] * len(addresses)
        found = zip(addresses, self._debug_image.sources(addresses), strict=True)
        return [levels and named_after(self.function_at(at)[0], levels) for at, levels in found]

    def slide_of(self, address: int, code: bytes) -> int | None:
        """The slide modulo 2**64, if code that ran at a run-time address proves it."""
        return self._slides.slide_of(address, code)

    def offset_of(self, struct: str, path: str) -> tuple[int, int] | None:
        """The byte offset and size of a member, such as "cqe.user_data". None for a bit field."""
        return self._layouts.offset_of(struct, path)

    def size_of(self, struct: str) -> int | None:
        return self._layouts.size_of(struct)

    def enumerators(self, enum: str) -> dict[int, str]:
        return self._layouts.enumerators(enum)

    def vdso(self) -> Path | None:
        """The native 64-bit vDSO as an ELF file, which may last only until close."""
        if not self._vdso:
            return None
        return self._memos.file("linux-vdso.so.1", len(self._vdso), lambda: self._vdso)

    def close(self) -> None:
        self._open_files.close()

    def _table(self, name: str) -> list[bytes]:
        return self._memos.load(name) or self._tables.packed[name]

    @cached_property
    def _tables(self) -> KernelTables:
        found = read_tables(self._image, self._vmlinux)
        self._memos.forget_siblings()  # Or rebuilding a kernel all day would fill the disk.
        for name, parts in found.packed.items():
            self._memos.store(name, parts)
        with suppress(EmutraceError):
            self._memos.file("code", len(found.code), lambda: found.code)
        return found

    @cached_property
    def _names(self) -> NameIndex:
        return NameIndex(self._table("names"))

    @cached_property
    def _functions(self) -> FunctionTable:
        return FunctionTable(self._table("functions"))

    @cached_property
    def _layouts(self) -> LayoutTable:
        return LayoutTable(self._table("layouts"))

    @cached_property
    def _slides(self) -> SlideFinder:
        parts = [range(start, end) for start, end in self._facts.code]
        return SlideFinder(kernel_quirks(self.machine), parts, self._code(sum(map(len, parts))))

    def _code(self, size: int) -> bytes | mmap:
        if not size:
            return b""
        try:
            with self._memos.file("code", size, lambda: self._tables.code).open("rb") as file:
                return self._open_files.enter_context(mmap(file.fileno(), 0, access=ACCESS_READ))
        except (EmutraceError, OSError):
            return self._tables.code

    @cached_property
    def _debug_image(self) -> Image | None:
        image = Image.open(self._vmlinux or self._image) if self.has_sources else None
        return self._open_files.enter_context(closing(image)) if image else None
