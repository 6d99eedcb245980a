"""Where a kernel's `struct module` keeps what is needed to name a module's code."""

from typing import NamedTuple

from emutrace.symbols.kernel.kernel import Kernel

MAX_STRUCT = 1 << 16


class StructField(NamedTuple):
    """One of size zero stands for a member that this kernel lacks, and reads as zero."""

    offset: int = 0
    size: int = 0

    def bytes_in(self, data: bytes) -> bytes:
        return data[self.offset : self.offset + self.size]

    def number(self, data: bytes) -> int:
        return int.from_bytes(self.bytes_in(data), "little")


class ModuleFields(NamedTuple):
    size: int
    next: StructField
    previous: StructField
    name: StructField
    text: tuple[StructField, StructField]  # A base and a size.
    init_text: tuple[StructField, StructField]
    build: tuple[StructField, ...]
    kallsyms: StructField  # Points at a `struct mod_kallsyms`, which has the rest.
    kallsyms_size: int
    symbols: StructField
    symbol_count: StructField
    names: StructField


def module_fields(kernel: Kernel) -> ModuleFields | None:
    def field(path: str, struct: str = "module") -> StructField:
        return StructField(*kernel.offset_of(struct, path) or ())

    def code(kind: str, layout: str) -> tuple[StructField, StructField]:
        """Since 6.4 there is an array of regions; before, one layout each for core and init."""
        indexes = {name: index for index, name in kernel.enumerators("mod_mem_type").items()}
        if kind not in indexes:
            return field(f"{layout}.base"), field(f"{layout}.text_size")
        start = field("mem").offset + indexes[kind] * (kernel.size_of("module_memory") or 0)
        base, size = field("base", "module_memory"), field("size", "module_memory")
        return base._replace(offset=start + base.offset), size._replace(offset=start + size.offset)

    fields = ModuleFields(
        size=min(kernel.size_of("module") or 0, MAX_STRUCT),
        next=field("list.next"),
        previous=field("list.prev"),
        name=field("name"),
        text=code("MOD_TEXT", "core_layout"),
        init_text=code("MOD_INIT_TEXT", "init_layout"),
        build=(field("build_id"), field("core_kallsyms.num_symtab"), field("exit")),
        kallsyms=field("kallsyms"),
        kallsyms_size=min(kernel.size_of("mod_kallsyms") or 0, MAX_STRUCT),
        symbols=field("symtab", "mod_kallsyms"),
        symbol_count=field("num_symtab", "mod_kallsyms"),
        names=field("strtab", "mod_kallsyms"),
    )
    return fields if fields.size and fields.next.size and fields.text[0].size else None
