"""Puts an architecture into the tables that drive the plugin."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from ctypes import Array
from itertools import accumulate, chain
from typing import Any, NamedTuple

from emutrace import syscalls
from emutrace.arch import Arch, SystemAbi, by_name
from emutrace.arch.base import Narrow, SyscallAbi
from emutrace.base import c
from emutrace.base.c import FileRole, SyscallRole
from emutrace.syscalls.effects import effects
from emutrace.syscalls.waits import TARGETS, WAITS

ROLES = {
    "mmap": SyscallRole.MMAP,
    "mmap2": SyscallRole.MMAP_PAGES,
    "execve": SyscallRole.EXECVE,
    "execveat": SyscallRole.EXECVEAT,
    "exit": SyscallRole.EXIT,
    "exit_group": SyscallRole.EXIT_GROUP,
    "prctl": SyscallRole.PRCTL,
    **dict.fromkeys(("fork", "vfork"), SyscallRole.FORK),
    "clone": SyscallRole.CLONE,
    "clone3": SyscallRole.CLONE3,
    **dict.fromkeys(("sigreturn", "rt_sigreturn"), SyscallRole.SIGRETURN),
    **dict.fromkeys(syscalls.LOOK_UPS, SyscallRole.STAT),
    "write": SyscallRole.WRITE,
    **dict.fromkeys(("read", "pread64", "readv", "preadv", "preadv2"), SyscallRole.READ),
    **dict.fromkeys(("recv", "recvfrom", "recvmsg", "recvmmsg"), SyscallRole.READ),
    **dict.fromkeys(("sendfile", "sendfile64", "splice", "tee"), SyscallRole.SPLICE),
}
FILE_ROLES = {
    **{role.name.lower(): role for role in FileRole if role},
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


def _fill(array: "Array[Any]", items: Iterable[object]) -> None:
    """The rest stays zero. A tuple gives a struct's fields in their order."""
    for index, each in enumerate(items):
        array[index] = each


def describe_guest(arch: Arch, guest: c.Guest) -> None:
    guest.word_size = arch.bits // 8
    guest.big_endian = arch.byte_order == "big"
    guest.return_slot = arch.return_slot
    guest.signal_register = arch.signal_register
    guest.owner_register = arch.goroutine_register
    guest.long_prefix = arch.long_prefix
    guest.asan_base, guest.tsan_base = arch.asan_base, arch.tsan_base
    guest.traits = arch.traits | c.Trait.ALIGNED_PAIRS * arch.aligns_pairs
    describe_abi(arch, guest.abi)
    describe_switches(arch, guest.switches)
    for patterns, instruction_set in zip(guest.stack_writes, arch.instruction_sets, strict=False):
        _fill(patterns, instruction_set.stack_writes)
    _fill(guest.inputs.counters, arch.counters)
    for patterns, instruction_set in zip(guest.points, arch.instruction_sets, strict=False):
        _fill(patterns, instruction_set.points)
    for number, name in syscalls.names(arch).items():
        if name in WAITS:
            rule = guest.syscalls[number]
            rule.waits, rule.target = WAITS[name], TARGETS.get(name, 0)
        if name in FILE_ROLES:
            guest.syscalls[number].file_role = FILE_ROLES[name]
        if name in ROLES:
            is_indirect = name == "mmap" and arch.mmap_is_indirect
            guest.syscalls[number].role = SyscallRole.MMAP_INDIRECT if is_indirect else ROLES[name]
    for number, captures in syscalls.captures(arch).items():
        if number < c.GUEST_SYSCALLS:
            rows = (c.Capture(**each._asdict()) for each in captures)
            _fill(guest.syscalls[number].captures, rows)


def describe_abi(arch: Arch, table: c.SyscallAbi) -> None:
    abi = arch.syscall_abi
    numbers = {name: number for number, name in syscalls.names(arch).items()}
    _fill(table.instructions, abi.instructions)
    table.number_register = abi.number_register - abi.stack_register
    table.result_register = abi.result_register - abi.stack_register
    _fill(table.argument_registers, (each - abi.stack_register for each in abi.syscall_registers))
    table.stack_register, table.general_registers = abi.stack_register, abi.general_registers
    table.ptrace_words, table.ptrace_stack_word = abi.ptrace_words, abi.ptrace_stack_word
    table.no_follow = abi.no_follow
    _fill(table.unreported, (numbers[name] for name in abi.unreported))
    table.numbers = "".join(f",{name}={number}" for name, number in numbers.items()).encode()


def describe_switches(arch: Arch, table: c.Switches) -> None:
    table.scratch = arch.switches.scratch
    table.owner_offset = arch.switches.goroutine_offset
    _fill(table.exits, arch.switches.exits)
    for index, shift in enumerate(arch.switches.shifts):
        table.shifts[index] = c.Shift(*(int.from_bytes(bytes.fromhex(x), "little") for x in shift))


def describe_inputs(arch: Arch, table: c.InputRules, outputs: Sequence[int]) -> None:
    table.are_kept = True
    _fill(table.strides, arch.strides)
    for number, identity in zip(outputs, table.outputs, strict=True):
        with suppress(OSError):
            identity[:] = (os.fstat(number).st_dev, os.fstat(number).st_ino)


class AccessRules(NamedTuple):
    span: range = range(2**64)  # Only accesses that touch it are recorded.
    user_cpu: str | None = None  # The model that the user chose for user mode.
    stores: bool = True  # What syscalls store is wanted.


def describe_memory(arch: Arch, rules: AccessRules, table: c.MemoryRules) -> None:
    table.low, table.span = rules.span.start, rules.span.stop - 1 - rules.span.start
    quirks, model = arch.quirks, (rules.user_cpu or "").partition(",")[0]
    table.zeroing = c.Pattern(*quirks.zeroing)
    table.zeroed_bytes = dict(quirks.zeroed_bytes_by_cpu).get(model, quirks.zeroed_bytes)
    table.red_zone, table.has_storage_operands = quirks.red_zone, quirks.has_storage_operands
    by_number = effects(arch, rules.stores)
    listed = [by_number.get(number, ()) for number in range(c.GUEST_SYSCALLS)]
    table.firsts[1:] = list(accumulate(map(len, listed)))
    _fill(table.effects, chain.from_iterable(listed))


def describe_machine(machine: SystemAbi, abi: SyscallAbi, table: c.Machine) -> None:
    table.registers_offset, table.register_count = machine.registers_offset, machine.register_count
    table.syscall_jumps, table.frame = machine.syscall_jumps, c.SavedRegisters(*machine.frame)
    _fill(table.call_registers, (each - abi.stack_register for each in machine.call_registers))
    _fill(table.traps, machine.crossings)


def describe_narrow(arch: Arch, narrow: Narrow, guest_index: int, table: c.Narrow) -> None:
    guest = by_name(narrow.arch)
    table.guest, table.pc_register = guest_index, narrow.pc_register
    _fill(table.frames, narrow.frames)
    numbers = {name: number for number, name in syscalls.names(arch).items()}
    for number in range(c.GUEST_SYSCALLS):
        name = syscalls.name(guest, number)
        twin = numbers.get(
            name, numbers.get(WIDE_NAMES.get(name) or re.sub(NARROW_ENDING, "", name))
        )
        table.twins[number] = c.GUEST_SYSCALLS if twin is None else twin
