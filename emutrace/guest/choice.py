"""Which programs are better run on the QEMU that the user built. It is slower, so few are."""

import re
from contextlib import suppress

from emutrace.guest.elf import DamagedElf, section_of
from emutrace.guest.program import Program
from emutrace.guest.qemu import NoUsableQemu, Qemu, built_qemu, probe


def qemu_for_program(program: Program, usual: Qemu) -> Qemu:
    """The program's file is read only if there is a choice."""
    if usual.is_chosen or not program.arch.newer_code or not built_qemu(program.arch).exists():
        return usual
    with suppress(OSError, DamagedElf, NoUsableQemu):
        built = probe(built_qemu(program.arch))
        if built.release > usual.release and _has_newer_code(program):
            return built
    return usual


def _has_newer_code(program: Program) -> bool:
    assert program.arch.newer_code
    section, pattern, alignment = program.arch.newer_code
    contents = section_of(program.path.read_bytes(), section) or b""
    return any(each.end() % alignment == 0 for each in re.finditer(pattern, contents, re.DOTALL))
