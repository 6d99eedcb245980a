"""Puts an architecture into the tables that drive the plugin."""

import re
from itertools import accumulate, chain
from typing import NamedTuple

from emutrace import syscalls
from emutrace.arch import Arch, SystemAbi, by_name
from emutrace.arch.base import Narrow, SyscallAbi
from emutrace.format import wire
from emutrace.format.wire import FileRole, Role
from emutrace.syscalls.effects import effects
from emutrace.syscalls.waits import TARGETS, WAITS

ROLES = {
    "mmap": Role.MMAP,
    "mmap2": Role.MMAP_PAGES,
    "execve": Role.EXECVE,
    "execveat": Role.EXECVEAT,
    "exit": Role.EXIT,
    "exit_group": Role.EXIT_GROUP,
    "prctl": Role.PRCTL,
    **dict.fromkeys(("fork", "vfork"), Role.FORK),
    "clone": Role.CLONE,
    "clone3": Role.CLONE3,
    **dict.fromkeys(("sigreturn", "rt_sigreturn"), Role.SIGRETURN),
    **dict.fromkeys(syscalls.LOOK_UPS, Role.STAT),
    "write": Role.WRITE,
    **dict.fromkeys(("read", "pread64", "readv", "preadv", "preadv2"), Role.READ),
}
FILE_ROLES = {
    **{role.name.lower(): role for role in FileRole},
    "truncate64": FileRole.TRUNCATE,
    "ftruncate64": FileRole.FTRUNCATE,
    **dict.fromkeys(("renameat", "renameat2"), FileRole.RENAME),
    "pkey_mprotect": FileRole.MPROTECT,
}
# What a 64-bit kernel calls the syscalls of 32-bit programs.
NARROW_ENDING = r"(_time64|_64|64|32)$"
WIDE_NAMES = {
    **{"mmap2": "mmap", "ugetrlimit": "getrlimit", "_llseek": "lseek", "_newselect": "select"},
    **{"fstatat64": "newfstatat", "sigreturn": "rt_sigreturn", "waitpid": "wait4"},
}


def describe_guest(arch: Arch, guest: wire.Guest) -> None:
    guest.word_size = arch.bits // 8
    guest.big_endian = arch.byte_order == "big"
    guest.return_slot = arch.return_slot
    guest.signal_register = arch.signal_register
    guest.owner_register = arch.goroutine_register
    guest.long_prefix = arch.long_prefix
    guest.asan_base, guest.tsan_base = arch.asan_base, arch.tsan_base
    guest.traits = arch.traits
    describe_abi(arch, guest.abi)
    describe_switches(arch, guest.switches)
    for patterns, instruction_set in zip(guest.stack_writes, arch.instruction_sets, strict=False):
        for index, pattern in enumerate(instruction_set.stack_writes):
            patterns[index] = wire.Pattern(*pattern)
    for number, name in syscalls.names(arch).items():
        if name in WAITS:
            rule = guest.syscalls[number]
            rule.waits, rule.target = WAITS[name], TARGETS.get(name, 0)
        if name in FILE_ROLES:
            guest.syscalls[number].file_role = FILE_ROLES[name]
        if name in ROLES:
            is_indirect = name == "mmap" and arch.mmap_is_indirect
            guest.syscalls[number].role = Role.MMAP_INDIRECT if is_indirect else ROLES[name]
    for number, captures in syscalls.captures(arch).items():
        for index, each in enumerate(captures if number < wire.GUEST_SYSCALLS else ()):
            guest.syscalls[number].captures[index] = wire.Capture(
                each.limit, each.argument, each.size, each.length_argument, each.on_return
            )


def describe_abi(arch: Arch, table: wire.SyscallAbi) -> None:
    abi = arch.syscall_abi
    numbers = {name: number for number, name in syscalls.names(arch).items()}
    for index, pattern in enumerate(abi.instructions):
        table.instructions[index] = wire.Pattern(*pattern)
    table.number_register = abi.number_register - abi.stack_register
    table.result_register = abi.result_register - abi.stack_register
    table.argument_registers = tuple(each - abi.stack_register for each in abi.syscall_registers)
    table.stack_register = abi.stack_register
    table.ptrace_words, table.ptrace_stack_word = abi.ptrace_words, abi.ptrace_stack_word
    table.harmless = numbers["getpid"]
    table.unreported = tuple(numbers[name] for name in abi.unreported)
    table.numbers = "".join(f",{name}={number}" for name, number in numbers.items()).encode()


def describe_switches(arch: Arch, table: wire.Switches) -> None:
    table.scratch = arch.switches.scratch
    table.owner_offset = arch.switches.goroutine_offset
    for index, pattern in enumerate(arch.switches.exits):
        table.exits[index] = wire.Pattern(*pattern)
    for index, shift in enumerate(arch.switches.shifts):
        table.shifts[index] = tuple(int.from_bytes(bytes.fromhex(x), "little") for x in shift)


class AccessRules(NamedTuple):
    span: range = range(2**64)  # Only accesses that touch it are recorded.
    user_cpu: str | None = None  # The model that the user chose for user mode.
    stores: bool = True  # What syscalls store is wanted.


def describe_memory(arch: Arch, rules: AccessRules, table: wire.MemoryRules) -> None:
    table.low, table.span = rules.span.start, rules.span.stop - 1 - rules.span.start
    quirks, model = arch.quirks, (rules.user_cpu or "").partition(",")[0]
    table.zeroing = wire.Pattern(*quirks.zeroing)
    table.zeroed_bytes = dict(quirks.zeroed_bytes_by_cpu).get(model, quirks.zeroed_bytes)
    table.red_zone, table.has_storage_operands = quirks.red_zone, quirks.has_storage_operands
    by_number = effects(arch, rules.stores)
    listed = [by_number.get(number, ()) for number in range(wire.GUEST_SYSCALLS)]
    table.firsts[1:] = list(accumulate(map(len, listed)))
    for index, effect in enumerate(chain.from_iterable(listed)):
        table.effects[index] = wire.MemoryEffect(*effect)


def describe_machine(machine: SystemAbi, abi: SyscallAbi, table: wire.MachineTable) -> None:
    for name, *_ in table._fields_:
        if name not in ("narrow", "traps"):
            setattr(table, name, getattr(abi if name in abi._fields else machine, name))
    for index, crossing in enumerate(machine.crossings):
        table.traps[index] = wire.Pattern(*crossing)


def describe_narrow(arch: Arch, narrow: Narrow, guest_index: int, table: wire.Narrow) -> None:
    guest = by_name(narrow.arch)
    table.guest, table.pc_register, table.frames = guest_index, narrow.pc_register, narrow.frames
    table.stack_register = guest.syscall_abi.stack_register
    numbers = {name: number for number, name in syscalls.names(arch).items()}
    for number in range(wire.GUEST_SYSCALLS):
        name = syscalls.name(guest, number)
        twin = numbers.get(
            name, numbers.get(WIDE_NAMES.get(name) or re.sub(NARROW_ENDING, "", name))
        )
        table.twins[number] = wire.GUEST_SYSCALLS if twin is None else twin
