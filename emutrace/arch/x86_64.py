"""x86-64, and the 32-bit and 16-bit code with which such a machine starts."""

import re
from collections.abc import Iterator
from functools import partial

from emutrace.arch.base import (
    NO_EFFECT,
    AccessQuirks,
    Arch,
    ClassPatterns,
    DebianPackages,
    Effect,
    GdbFeature,
    GdbQuirks,
    InstructionSet,
    KernelQuirks,
    Narrow,
    Ordering,
    Pattern,
    SavedRegisters,
    Switches,
    SymbolQuirks,
    SyscallAbi,
    SystemAbi,
)
from emutrace.base.c import (
    Counter,
    Crossing,
    Exit,
    Leaves,
    StackWrite,
    Stride,
    SyscallNumber,
    Trait,
)

LEGACY_PREFIXES = bytes([0x26, 0x2E, 0x36, 0x3E, 0x64, 0x65, 0x66, 0x67, 0xF0, 0xF2, 0xF3])
PUSHES = {*range(0x50, 0x58), 0x68, 0x6A, 0x9C}
POPS = {*range(0x58, 0x60), 0x8F, 0x9D}
REX_WIDE = 0x48
ALL_PREFIXES = LEGACY_PREFIXES + bytes(range(0x40, 0x50))
STACK_OPCODES = bytes([*PUSHES, *POPS, 0x81, 0x83, 0x8D, 0xC2, 0xC3, 0xE8, 0xFF])
# In slots: pusha and popa, and pushes and pops of segment registers.
NARROW_OPCODES = {0x60: -8, 0x61: 8, 6: -1, 0x0E: -1, 0x16: -1, 0x1E: -1, 7: 1, 0x17: 1, 0x1F: 1}


def classify(instruction: bytes) -> Effect:
    if instruction.lstrip(ALL_PREFIXES)[:1] not in STACK_OPCODES:
        return NO_EFFECT
    body = instruction.lstrip(LEGACY_PREFIXES)
    narrow = 0x66 in instruction[: len(instruction) - len(body)]
    rex = body[0] if body and body[0] & 0xF0 == 0x40 else 0
    opcode, operands = (body[1:2], body[2:]) if rex else (body[:1], body[1:])
    if not opcode:
        return Effect()
    if rex == REX_WIDE and (delta := constant_added(opcode[0], operands)):
        return Effect(stack_delta=delta)
    return push_or_transfer(opcode[0], operands, slot=2 if narrow and not rex & 8 else 8)


def classify_narrow(instruction: bytes, usual_slot: int = 4) -> Effect:
    body = instruction.lstrip(LEGACY_PREFIXES)
    if not body:
        return Effect()
    opcode, operands = body[0], body[1:]
    slot = usual_slot ^ 6 if 0x66 in instruction[: -len(body)] else usual_slot
    if delta := constant_added(opcode, operands) or slot * NARROW_OPCODES.get(opcode, 0):
        return Effect(stack_delta=delta)
    if opcode == 0x9A or (opcode == 0xFF and operands and operands[0] >> 3 & 7 == 3):
        return Effect(Exit.CALL, -2 * slot)
    if opcode in (0xCA, 0xCB):  # A far return as often serves to jump into another mode.
        return Effect(Exit.JUMP, 2 * slot + int.from_bytes(operands, "little"))
    return push_or_transfer(opcode, operands, slot)


def constant_added(opcode: int, operands: bytes) -> int:
    if opcode in (0x81, 0x83) and operands[:1] in (b"\xc4", b"\xec"):  # add or sub rsp, n
        amount = int.from_bytes(operands[1:], "little", signed=True)
        return amount if operands[0] == 0xC4 else -amount
    if opcode == 0x8D and operands[:2] in (b"\x64\x24", b"\xa4\x24"):  # lea rsp, [rsp + n]
        return int.from_bytes(operands[2:], "little", signed=True)
    return 0


def push_or_transfer(opcode: int, operands: bytes, slot: int) -> Effect:
    group = operands[0] >> 3 & 7 if opcode == 0xFF and operands else None
    if opcode == 0xE8 or group == 2:
        return Effect(Exit.CALL, -slot)
    if opcode in (0xC2, 0xC3):
        return Effect(Exit.RETURN, slot + int.from_bytes(operands, "little"))
    if group == 4:
        return Effect(Exit.JUMP)
    if opcode in PUSHES or group == 6:
        return Effect(stack_delta=-slot)
    return Effect(stack_delta=slot if opcode in POPS else 0)


# A push, and then a jump, or a push of the target and a return.
PUSH_AND_GO = rb"(\xe9....|\xeb.|\x41?\xff[\xe0-\xe7]|(\x41?[\x50-\x57]|\x68....)\xc3)\Z"


def pushes_its_end(code: bytes, end: int) -> bool:
    push = b"\x68" + (end % 2**32).to_bytes(4, "little")
    return push in code and re.match(PUSH_AND_GO, code.rpartition(push)[2], re.DOTALL) is not None


def links(code: bytes, end: int) -> bool:
    if pushes_its_end(code, end):
        return True
    lea = code.rfind(b"\x8d", 0, -7)  # from rip
    distance = int.from_bytes(code[lea + 2 : lea + 6], "little")
    return (
        lea > 0
        and code[lea + 1] & 0xC7 == 5
        and distance == len(code) - lea - 6
        and re.match(rb"\x41?[\x50-\x57]" + PUSH_AND_GO, code[lea + 6 :], re.DOTALL) is not None
    )


def _wide(opcode: int, opcode_mask: int, *, to: str, verdict: StackWrite) -> Pattern:
    """Match a 64-bit operation whose destination is rsp, in ModRM's "reg" or "rm" field."""
    rex_mask, modrm_mask, modrm = (0xFC, 0x38, 0x20) if to == "reg" else (0xF9, 0xC7, 0xC4)
    mask = rex_mask | opcode_mask << 8 | modrm_mask << 16
    return Pattern(mask, REX_WIDE | opcode << 8 | modrm << 16, verdict)


STACK_WRITES = (
    Pattern(0xFFFDFF, 0xC48148, StackWrite.NONE),  # add rsp, n
    Pattern(0xFFFDFF, 0xEC8148, StackWrite.NONE),  # sub rsp, n
    Pattern(0xFFFDFF, 0xFC8148, StackWrite.NONE),  # cmp rsp, n
    Pattern(0x00FDF8, 0x003948, StackWrite.NONE),  # cmp
    Pattern(0xFFFFFFFF, 0x24648D48, StackWrite.NONE),  # lea rsp, [rsp + n8]
    Pattern(0xFFFFFFFF, 0x24A48D48, StackWrite.NONE),  # lea rsp, [rsp + n32]
    Pattern(0xFE, 0xC8, StackWrite.ADJUST),  # enter, leave
    Pattern(0xFFFFFF, 0xEC8948, StackWrite.ADJUST),  # mov rsp, rbp
    Pattern(0xFFFFFF, 0xE58B48, StackWrite.ADJUST),  # its other encoding
    Pattern(0xFFFFFF, 0x658D48, StackWrite.ADJUST),  # lea rsp, [rbp + n8]
    Pattern(0xFFFFFF, 0xA58D48, StackWrite.ADJUST),  # lea rsp, [rbp + n32]
    _wide(0x81, 0xFD, to="rm", verdict=StackWrite.ADJUST),  # and, or rsp, n
    _wide(0x01, 0xC7, to="rm", verdict=StackWrite.ADJUST),  # add, sub, and rsp, register
    _wide(0x03, 0xC7, to="reg", verdict=StackWrite.ADJUST),  # the same from memory
    _wide(0x89, 0xFF, to="rm", verdict=StackWrite.SWITCH),  # mov
    _wide(0x8B, 0xFF, to="reg", verdict=StackWrite.SWITCH),  # mov
    _wide(0xC7, 0xFF, to="rm", verdict=StackWrite.SWITCH),  # mov rsp, n
    _wide(0x8D, 0xFF, to="reg", verdict=StackWrite.SWITCH),  # lea
    _wide(0x87, 0xFF, to="reg", verdict=StackWrite.SWITCH),  # xchg
    _wide(0x87, 0xFF, to="rm", verdict=StackWrite.SWITCH),  # xchg
    Pattern(0xFFF9, 0x9448, StackWrite.SWITCH),  # xchg rsp, rax
    Pattern(0xFFF9, 0xBC48, StackWrite.SWITCH),  # movabs rsp, n
    Pattern(0x38F0FFFC, 0x20400F48, StackWrite.SWITCH),  # cmov rsp
    Pattern(0x38FFFCFE, 0x208B4864, StackWrite.SWITCH),  # mov rsp, fs:[n] or gs:[n]
    Pattern(0xFF, 0x5C, StackWrite.SWITCH),  # pop rsp
)

STACK_WRITES_32 = (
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

MACHINE = SystemAbi(
    packages=DebianPackages(
        "linux-image-cloud-amd64",
        "qemu-system-x86",
        ("*bios*.bin", "qboot.rom", "linuxboot*", "multiboot*", "pvh.bin", "kvmvapic.bin"),
    ),
    board="pc",
    cpu="qemu64,+rdrand",  # Without rdrand, it ignores -seed.
    console="ttyS0",
    switch_function="__switch_to_asm",
    exit_code=bytes.fromhex("b83c000000 31ff 0f05"),  # mov eax, 60; xor edi, edi; syscall
    crossings=(
        (0xFFFFFFFF, 0x050F, Crossing.SYSCALL),
        (0xFFFFFFFF, 0x340F, Crossing.SYSCALL),  # sysenter
        (0xFFFFFFFF, 0x070F, Crossing.TRAP_RETURN),  # sysret
        (0xFFFFFFFF, 0x070F48, Crossing.TRAP_RETURN),
        (0xFFFFFFFF, 0xCF, Crossing.TRAP_RETURN),  # iret
        (0xFFFFFFFF, 0xCF48, Crossing.TRAP_RETURN),
        (0xFFFFFFFF, 0xCF66, Crossing.TRAP_RETURN),
        (0xFFFFFFFF, 0xAA0F, Crossing.TRAP_RETURN),  # rsm
    ),
    registers_offset=0,
    register_count=16,
    call_registers=(7, 6),
    frame=SavedRegisters(pc=176, sp=168, result=152),
    narrow=Narrow("i386", (SavedRegisters(64, 36, 52), SavedRegisters(220, 192, 208))),
    syscall_jumps=True,
    options=("-global", "apic.vapic=off"),  # It is for Windows, and hangs a step backwards.
    kernel_adds_devices=True,
    firmware_files=("bios-256k.bin", "linuxboot_dma.bin", "pvh.bin"),
)

PREFIXES_TEXT = r"(?:(?:bnd|notrack|lock|rep\w*) )*"
CLASSES = ClassPatterns(
    branch=rf"{PREFIXES_TEXT}(j|call|i?ret|loop)",
    decision=rf"{PREFIXES_TEXT}(j(?!mp)|loop|(jmp|call) (?!0x|\d))",
    load=rf"{PREFIXES_TEXT}(pop|ret|leave|(?!lea|nop|prefetch)\w+ .*, [^,]*\["
    r"|(?!lea|nop|prefetch|v?mov|set|stos|fi?st|fnst|f?xsave)\w+ [^,]*\[)",
    store=rf"{PREFIXES_TEXT}(push|call|(?!cmp |cmps|test|bt |nop|prefetch|jmp|i?div|i?mul|f?xrstor"
    r"|v?ldmx|f(?!i?st|nst|xsave))\w+ [^,]*\[)",
    vector=r"(?!\w+s[sd] |v?cvtt?s|v?mov[dq] ).*\b[xyz]?mm\d",
    atomic=r"lock |xchg .*\[|[lms]fence",
)
ORDERING = Ordering(
    updates=r"(x(acquire|release) )?(lock |xchg .*\[)",
    acquire_fence=r"mfence|lock \w+ \w+ ptr \[[re]sp",
    compound=r"rep|(movs|stos)[bwdq] \w+ ptr (es:)?\[[re]di\], (?!xmm)|.*[xyz]mmword",
    is_kept=True,
)

SYSCALL_ABI = SyscallAbi(
    instructions=((0xFFFFFFFF, 0x050F, SyscallNumber.IN_REGISTER),),
    stack_register=4,
    number_register=0,
    result_register=0,
    syscall_registers=(7, 6, 2, 10, 8, 9),
    ptrace_words=27,
    ptrace_stack_word=19,
    general_registers=16,
    code=bytes.fromhex("0f05"),
)

COUNTERS = (
    (0xFFFF, 0x310F, Counter.IN_AX_AND_DX),  # rdtsc
    (0xFFFFFF, 0xF9010F, Counter.IN_AX_AND_DX),  # rdtscp
    (0xF0FFFF, 0xF0C70F, Counter.OTHER),  # rdrand, rdseed and rdpid, after up to two prefixes
    (0xF0FFFF00, 0xF0C70F00, Counter.OTHER),
    (0xFFFFF0FF, 0xC70F4066, Counter.OTHER),
    (0xFFFFF0FF, 0xC70F40F3, Counter.OTHER),
)
STRIDES = (
    *((0xFEFF, each, Stride.REPEATS) for each in (0xA4F3, 0xAAF3)),  # rep movs and rep stos,
    *((0xFE00FF, each, Stride.REPEATS) for each in (0xA400F3, 0xAA00F3)),  # with one more prefix
    *((0xFEFF00, each, Stride.REPEATS) for each in (0xA4F300, 0xAAF300)),
)

SET_32 = InstructionSet(classify_narrow, STACK_WRITES_32, "X86 32", CLASSES, pushes_its_end)
SET_16 = SET_32._replace(classify=partial(classify_narrow, usual_slot=2), capstone="X86 16")
SWITCHES = Switches(
    exits=(
        (0xFF, 0xE8, Leaves.CALLS),
        (0x38FF, 0x10FF, Leaves.CALLS),
        (0x38FFF0, 0x10FF40, Leaves.CALLS),
        (0xFE, 0xC2, Leaves.LEAPS),
        (0x38FF, 0x20FF, Leaves.LEAPS),
        (0x38FFF0, 0x20FF40, Leaves.LEAPS),
    ),
    shifts=(
        ("fbffc7 fbffc7", "4801c4 4801c5"),
        ("fbffc7 ff", "4801c4 e8"),
    ),
)


def far_branches(code: bytes, address: int) -> Iterator[int]:
    for branch in re.finditer(rb"\x0f[\x80-\x8f](?=(....))", code, re.DOTALL):
        yield address + branch.end(1) + int.from_bytes(branch[1], "little", signed=True)


def _addresses_taken(code: bytes, address: int) -> Iterator[int]:
    lea_from_rip = rb"[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](....)"
    for lea in re.finditer(lea_from_rip, code, re.DOTALL):
        yield address + lea.end() + int.from_bytes(lea[1], "little", signed=True)


# A call past `pause; lfence; jmp`, to code that replaces the return address.
RETPOLINE = 2, rb"\0\0\0\xf3\x90\x0f\xae\xe8(\xeb\xf9|\xe9\xf6\xff\xff\xff).{1,20}?\x24.?\xc3"
SYMBOLS = SymbolQuirks(
    stub_names=(  # Mitigations of Spectre.
        rb"__x86_(indirect_(call_|jump_)?thunk\w*|return_thunk)",
        rb"__llvm_(external_)?retpoline_\w+",
    ),
    stubs=(RETPOLINE,),
    linkage=((0, rb"\xff\x35....\xf2?\xff\x25...."), (0, rb"\xff\x25....(\x66\x90|\x68.{9})")),
    addresses_taken=_addresses_taken,
    far_branches=far_branches,
)
KERNEL = KernelQuirks(
    needs_pvh=True, usual_base=0xFFFF_FFFF_8100_0000, lowest_address=0xFFFF_FFFF_8000_0000
)

GDB = GdbQuirks(
    "rsp",
    ("fs_base",),
    features=(
        GdbFeature("org.gnu.gdb.i386.sse", (*(f"xmm{each}" for each in range(16)), "mxcsr")),
        GdbFeature("org.gnu.gdb.i386.linux", ("orig_rax",), 2**64 - 1),
    ),
)

ARCH = Arch(
    name="x86_64",
    aliases=("amd64", "x64", "x86-64"),
    qemu="x86_64",
    debian="amd64",
    docker="amd64",
    triplet="x86_64-linux-gnu",
    steady_cpu="Nehalem",
    elf_machine=62,
    bits=64,
    byte_order="little",
    instruction_sets=(
        InstructionSet(classify, STACK_WRITES, "X86 64", CLASSES, links),
        SET_32,
        SET_16,
    ),
    syscall_abi=SYSCALL_ABI,
    trap=rb"\x67?\x0f[\x0b\xb9\xff]",
    traits=Trait.X86_HANDLERS | Trait.X87 | Trait.CODE_MODES,
    exchange="(lock )?cmpxchg",
    ordering=ORDERING,
    switches=SWITCHES,
    symbols=SYMBOLS,
    gdb=GDB,
    stops_after_access=True,
    return_slot=8,
    counters=COUNTERS,
    strides=STRIDES,
    signal_register=3,
    goroutine_register=10,
    quirks=AccessQuirks(red_zone=128),
    machine=MACHINE,
    kernel=KERNEL,
    docker_variant="v1",
)
