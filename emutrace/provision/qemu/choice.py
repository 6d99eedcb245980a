"""The few programs that need another QEMU than the usual one, if the cache has it."""

import re
from contextlib import suppress

from emutrace.provision.program import Program
from emutrace.provision.qemu.search import (
    OLDEST_RELEASE,
    NoUsableQemu,
    Qemu,
    built_qemu,
    fetched_qemu,
    probe,
)
from emutrace.symbols.elf import DamagedElf, Elf


def qemu_for_program(program: Program, usual: Qemu) -> Qemu:
    """The program's file is read only if there is a choice."""
    if usual.is_chosen:
        return usual
    arch = program.arch
    with suppress(OSError, DamagedElf, NoUsableQemu):
        if arch.newer_code and built_qemu(arch).exists():
            built = probe(built_qemu(arch))
            if built.release > usual.release and _has_newer_code(program):
                return built
        if _needs_other_addresses(program) and usual.release > OLDEST_RELEASE:
            return probe(fetched_qemu(arch))
    return usual


def _needs_other_addresses(program: Program) -> bool:
    """The plugin can move a program only on QEMU 7.2."""
    bases = {"libasan": program.arch.asan_base, "libtsan": program.arch.tsan_base}
    return any(bases.get(name.partition(".")[0]) for name in program.needed)


def _has_newer_code(program: Program) -> bool:
    assert program.arch.newer_code
    section, pattern, alignment = program.arch.newer_code
    with Elf.require(program.path) as elf:
        contents = elf.contents(elf.section(section.encode()))
    return any(each.end() % alignment == 0 for each in re.finditer(pattern, contents, re.DOTALL))
