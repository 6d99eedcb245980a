from emutrace.symbols.elf import is_elf_for

__all__ = ["is_elf_for"]
