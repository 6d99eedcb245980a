"""What a replay's QEMU is started with: see plugins/user/replay/replay.h."""

import struct
from functools import cache

from emutrace import syscalls
from emutrace.analysis.memory.access_gaps import has_default_vectors
from emutrace.arch import Arch, by_name
from emutrace.base import c
from emutrace.capture.guest_table import AccessRules, describe_guest, describe_memory
from emutrace.syscalls.signatures import Catalog, Signature

PAGE, CODE = 4096, 256
NARROW_ADDRESS = 0x4000  # Below where any program goes. A 64-bit QEMU finds a free place itself.
EXECUTABLE, MOVABLE, LOAD, ALL_RIGHTS = 2, 3, 1, 7


def stub_for(arch: Arch) -> bytes:
    """It has one syscall instruction, and then a page for that call's arguments."""
    is_wide, is_big = arch.bits == 64, arch.byte_order == "big"
    order, word = ">" if is_big else "<", "Q" if is_wide else "I"
    header = struct.Struct(f"{order}4s3B9x2HI3{word}I6H")
    segment = struct.Struct(order + ("2I6Q" if is_wide else "8I"))
    start, code = 0 if is_wide else NARROW_ADDRESS, arch.syscall_abi.code
    places = (0, start, start, CODE + len(code), 2 * PAGE)
    fields = (ALL_RIGHTS, *places, PAGE) if is_wide else (*places, ALL_RIGHTS, PAGE)
    headers = header.pack(
        *(b"\x7fELF", 1 + is_wide, 1 + is_big, 1),
        *(MOVABLE if is_wide else EXECUTABLE, arch.elf_machine, 1, start + CODE, header.size, 0),
        *(arch.elf_flags, header.size, segment.size, 1, 0, 0, 0),
    )
    return (headers + segment.pack(LOAD, *fields)).ljust(CODE, b"\0") + code


@cache
def table_for(name: str, cpu: str | None) -> bytes:
    arch, guest = by_name(name), c.Guest()
    describe_guest(arch, guest)
    describe_memory(arch, AccessRules(user_cpu=cpu, stores=False), guest.memory)
    for index, (mask, value) in enumerate(arch.quirks.unreported):
        guest.memory.unreported[index] = c.Pattern(mask, value, True)
    guest.memory.predicate_probe = arch.quirks.predicate_probe * has_default_vectors(cpu)
    catalog = Catalog(arch)
    for number, syscall in syscalls.names(arch).items():
        if number < c.GUEST_SYSCALLS and (signatures := catalog.signatures(syscall).values()):
            guest.inputs.argument_counts[number] = min(map(_sure_arguments, signatures))
    return bytes(guest)


def _sure_arguments(signature: Signature) -> int:
    """Count those from the first on that always mean something."""
    registers = [each.register for each in signature.parameters if not each.type.needs]
    return sum(index == register for index, register in enumerate(registers))
