"""32-bit x86."""

from emutrace.arch.base import (
    Arch,
    Effect,
    InstructionSet,
    Pattern,
    StackWrite,
    SyscallAbi,
    SyscallNumber,
    Trait,
)
from emutrace.arch.x86_64 import GRAMMAR, LEGACY_PREFIXES, constant_added, push_or_transfer

# In slots: pusha and popa, and pushes and pops of segment registers.
OWN_OPCODES = {0x60: -8, 0x61: 8, 0x06: -1, 0x0E: -1, 0x16: -1, 0x1E: -1, 0x07: 1, 0x17: 1, 0x1F: 1}


def classify(instruction: bytes) -> Effect:
    body = instruction.lstrip(LEGACY_PREFIXES)
    if not body:
        return Effect()
    slot = 2 if 0x66 in instruction[: -len(body)] else 4
    if delta := constant_added(body[0], body[1:]) or slot * OWN_OPCODES.get(body[0], 0):
        return Effect(stack_delta=delta)
    return push_or_transfer(body[0], body[1:], slot)


STACK_WRITES = (
    Pattern(0xFFFD, 0xC481, StackWrite.NONE),  # add esp, n
    Pattern(0xFFFD, 0xEC81, StackWrite.NONE),  # sub esp, n
    Pattern(0xFFFD, 0xFC81, StackWrite.NONE),  # cmp esp, n
    Pattern(0xFD, 0x39, StackWrite.NONE),  # cmp
    Pattern(0xFFFFFF, 0x24648D, StackWrite.NONE),  # lea esp, [esp + n8]
    Pattern(0xFFFFFF, 0x24A48D, StackWrite.NONE),  # lea esp, [esp + n32]
    Pattern(0xFE, 0xC8, StackWrite.ADJUST),  # enter, leave
    Pattern(0xFFFF, 0xEC89, StackWrite.ADJUST),  # mov esp, ebp
    Pattern(0xFFFF, 0xE58B, StackWrite.ADJUST),  # its other encoding
    Pattern(0xFFFF, 0x658D, StackWrite.ADJUST),  # lea esp, [ebp + n8]
    Pattern(0xFFFF, 0xA58D, StackWrite.ADJUST),  # lea esp, [ebp + n32]
    Pattern(0xC7FD, 0xC481, StackWrite.ADJUST),  # and, or esp, n
    Pattern(0xC7C7, 0xC401, StackWrite.ADJUST),  # add, sub, and esp, register
    Pattern(0x38C7, 0x2003, StackWrite.ADJUST),  # the same from memory
    Pattern(0xC7FF, 0xC489, StackWrite.SWITCH),  # mov
    Pattern(0x38FF, 0x208B, StackWrite.SWITCH),  # mov
    Pattern(0x38FF, 0x208D, StackWrite.SWITCH),  # lea
    Pattern(0x38FF, 0x2087, StackWrite.SWITCH),  # xchg
    Pattern(0xC7FF, 0xC487, StackWrite.SWITCH),  # xchg
    Pattern(0x38F0FF, 0x20400F, StackWrite.SWITCH),  # cmov esp
    Pattern(0xFF, 0x94, StackWrite.SWITCH),  # xchg esp, eax
    Pattern(0xFF, 0xBC, StackWrite.SWITCH),  # mov esp, n
    Pattern(0xFF, 0x5C, StackWrite.SWITCH),  # pop esp
)

SYSCALL_ABI = SyscallAbi(
    instructions=((0xFFFFFFFF, 0x80CD, SyscallNumber.IN_REGISTER),),
    stack_register=4,
    number_register=0,
    result_register=0,
    syscall_registers=(3, 1, 2, 6, 7, 5),
    ptrace_words=17,
    ptrace_stack_word=15,
)

ARCH = Arch(
    name="i386",
    aliases=("i686", "x86", "386", "i586", "ia32"),
    qemu="i386",
    debian="i386",
    triplet="i686-linux-gnu",
    steady_cpu="Nehalem",
    elf_machine=3,
    bits=32,
    byte_order="little",
    instruction_sets=(InstructionSet(classify, STACK_WRITES, "X86 32", GRAMMAR),),
    syscall_abi=SYSCALL_ABI,
    trap=rb"\x67?\x0f[\x0b\xb9\xff]",
    traits=Trait.X86_HANDLERS | Trait.SEGMENTS,
    return_slot=4,
    signal_register=-4,
    mmap_is_indirect=True,
)
